"""Prints the processor time and the peak memory of each command and Python entry point, start-up included."""

import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import distribution
from pathlib import Path
from tempfile import TemporaryDirectory

WIDTHS = (88, 304, 988)  # about 10,000, 100,000 and 1,000,000 parameters
LOAD = "import codegen, numpy; policy = codegen.load('policy.h5'); "
JOBS = {
    "`--help`": "--help",
    "`export`": "export policy.h5",
    "`export --precision int16`": "export policy.h5 --precision int16",
    "`export` of ONNX": "export policy.onnx --normalizer none",
    "`inspect`": "inspect policy.h5",
    "`convert` of a `checkpoint.h`": "convert checkpoint.h copy.tar --force",
    "`verify`": "verify policy.h5",
    "`verify --target cortex-m0plus`": "verify policy.h5 --target cortex-m0plus",
    "`bench`": "bench policy.h5",
    "`evaluate` RAPTOR: 100, 1,000, 10,000 flights": "evaluate {raptor} --env quadrotor --episodes {count}",
    "`verify --log` RAPTOR: 1,000, 10,000, 100,000 rows": "verify {raptor} --log log.csv --target host",
    "`load`": LOAD,
    "`load`, `run` of 1,000 steps": LOAD + "policy.run(numpy.ones((1000, 1, 22)))",
    "`load`, `save`": LOAD + "codegen.save(policy, 'copy.h5')",
    "`load`, `save_code`": LOAD + "codegen.save_code(policy, 'actor')",
    "`load`, `export`": LOAD + "codegen.export(policy)",
}
RAPTOR = distribution("foundation-policy").locate_file("foundation_policy/blob/checkpoint.h5")


def write_inputs(folder: Path, width: int, rows: int) -> None:
    import numpy as np
    import onnx
    from shapes import make

    import codegen

    policy = make(f"22 {width}:RELU {width}:TANH 4:IDENTITY")
    codegen.save(policy, folder / "policy.h5")
    codegen.export(policy, folder, format="rltools")
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 17]>
        policy (float[1, 22] x) => (float[1, 4] y) {
            a = Gemm<transB = 1>(x, weights0, biases0)  b = Relu(a)
            c = Gemm<transB = 1>(b, weights1, biases1)  d = Tanh(c)
            y = Gemm<transB = 1>(d, weights2, biases2)
        }""")
    for index, (layer, _) in enumerate(policy.actor.leaves()):
        for name, array in layer.parameters.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, f"{name}{index}"))
    onnx.save(model, folder / "policy.onnx")
    observations = np.random.default_rng(0).normal(size=(rows, 1, 22)).astype(np.float32)
    log = np.concatenate([observations, codegen.load(RAPTOR).run(observations)], axis=2)[:, 0]
    np.savetxt(folder / "log.csv", log, "%.9g", ",")


def measure(job: str, folder: Path, count: int) -> tuple[float, int]:
    """Seconds and megabytes, with those of the compiler."""
    words = [word.format(raptor=RAPTOR, count=count) for word in job.split()]
    arguments = ["-c", job] if job.startswith(LOAD) else ["-m", "codegen", *words]
    process = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{job} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1024


def main() -> None:
    with TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(width)) for width in WIDTHS]
        with ProcessPoolExecutor(1) as pool:  # a child's peak memory starts from its parent's
            list(pool.map(write_inputs, folders, WIDTHS, (1000, 10_000, 100_000)))
        print("| | 10,000 parameters | 100,000 | 1,000,000 |\n| --- | ---: | ---: | ---: |")
        for name, job in JOBS.items():
            cells = []
            for folder, count, runs in zip(folders, (100, 1000, 10_000), (3, 2, 1), strict=True):
                seconds, megabytes = min(measure(job, folder, count) for _ in range(runs))
                cells.append(f"{seconds:.{2 if seconds < 1 else 1}f} s, {megabytes} MB")
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
