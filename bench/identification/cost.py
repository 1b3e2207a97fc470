"""The CPU time and the peak memory of the whole command, on one and on ten minutes of each kind of log.

Usage: python -m bench.identification.cost FOLDER
The logs hold 1,000 samples a second, but for PX4's default logging. Needs the test extra.
"""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np

from bench.identification.logs import HZ, cached_log, save
from tests.support import flight_logs
from tests.support.flight_logs import SEED, TRUTH

# The command reports its own peak. The one that wait4 gives would include this process's.
MEASURED = """
import sys, time
from codegen.cli import run
run(sys.argv[1:])
print(time.process_time(), "CPU seconds", open("/proc/self/status").read())
"""


def write_logs(folder: Path, minutes: int) -> list[Path]:
    paths = [folder / f"{minutes}.{kind}" for kind in ("plain", "crazyflie", "betaflight", "px4")]
    if not paths[-1].exists():
        rows = np.tile(np.loadtxt(cached_log(folder, SEED), delimiter=",", skiprows=1), (minutes, 1))
        fast = rows.repeat(1000 // HZ, 0)
        rows[:, 0], fast[:, 0] = np.arange(len(rows)) / HZ, np.arange(len(fast)) / 1000
        save(paths[0], fast)
        paths[1].write_bytes(flight_logs.crazyflie(fast))
        paths[2].write_bytes(flight_logs.betaflight(fast))
        paths[3].write_bytes(flight_logs.ulog(rows))
    return paths


def main(folder: Path) -> None:
    for log in [*write_logs(folder, 1), *write_logs(folder, 10)]:
        options = ["--mass", TRUTH.mass, "--arm-length", TRUTH.arm, "--out", folder / "airframe.toml"]
        command = [sys.executable, "-c", MEASURED, "identify", log, *map(str, options)]
        output = subprocess.check_output(command, text=True)
        [(seconds, kilobytes)] = re.findall(r"(?s)\nNext: .*\n(\S+) CPU seconds.*VmHWM:\s*(\d+)", output)
        print(f"{log.name}: {float(seconds):.1f} CPU seconds, {int(kilobytes) / 1024:.0f} MB", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
