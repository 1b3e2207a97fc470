"""Flights in RotorPy, whose aircraft is known, are fitted or refused."""

import tomllib
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

import trainer
from bench.identification.logs import HZ, fly, save
from codegen import CodegenError
from codegen.flight.aircraft_files import load_aircraft
from tests.support import flight_logs
from tests.support.command import in_this_process
from tests.support.flight_logs import TRUTH, flown

ALLOWED = {"hover": 0.02, "inertia": 0.1, "lag": 0.15, "latency": 0.004, "yaw": 0.15}
SIZE = {"mass": TRUTH.mass, "arm_length": TRUTH.arm}


def misses(airframe):
    return {name: error for name, error in TRUTH.errors(airframe).items() if not error <= ALLOWED[name]}


def test_the_command_writes_a_file_that_trains_and_a_page(tmp_path, capsys):
    log, out = save(tmp_path / "<b>\nmass = 9.csv", flown()), tmp_path / "new" / "mine.toml"
    in_this_process("identify", log, "--mass", TRUTH.mass, "--arm-length", TRUTH.arm, "--out", out)
    assert f"--airframe {out}" in capsys.readouterr().out
    aircraft = load_aircraft(out)
    assert not misses(aircraft.airframe)
    assert aircraft.assumed == ("rotors in a square X",)
    assert 0.1 <= tomllib.loads(out.read_text())["uncertainty"]["inertia"] < 0.2
    page = out.with_suffix(".html").read_text()
    charts = [
        ElementTree.fromstring("<svg" + text.split("</svg>")[0] + "</svg>") for text in page.split("<svg")[1:]
    ]
    assert [len(chart.findall("{*}polyline")) for chart in charts] == [2] * 4
    assert "<b><b>" not in page
    in_this_process("train", "quadrotor", "--airframe", out, "--steps", 1, "--out", tmp_path / "run")
    assert load_aircraft(tmp_path / "run" / "airframe.toml").is_like(aircraft)


@pytest.mark.parametrize("write", [flight_logs.crazyflie, flight_logs.betaflight, flight_logs.ulog])
def test_each_stacks_log_gives_the_aircraft_although_it_is_cut_short(tmp_path, write):
    (tmp_path / "log").write_bytes(write(flown())[:-1234] + bytes(700))
    assert not misses(trainer.identify(tmp_path / "log", **SIZE).aircraft.airframe)


def test_the_ground_a_gap_and_a_crash_are_left_out(tmp_path):
    noise = np.random.default_rng(0).normal(size=(30 * HZ, 11))
    waiting = [0, *[0.1] * 4, 0, 0, 0, 0, 0, 9.81] + noise * ([0] * 5 + [0.01] * 3 + [0.2] * 3)
    tumbling = [0, *[0.8] * 4, 0, 0, 0, 0, 0, 0] + noise[: HZ // 2] * ([0] * 5 + [9] * 3 + [40] * 3)
    upside_down = waiting[: 4 * HZ] * ([1] + [9] * 4 + [-1] * 6)
    rows = np.vstack([waiting, flown(), tumbling, upside_down])
    rows[:, 0] = np.arange(len(rows)) / HZ
    rows[33 * HZ, 6] = np.nan
    logged = np.delete(rows, np.s_[41 * HZ : 41 * HZ + 60], 0)
    assert not misses(trainer.identify(save(tmp_path / "log", logged), **SIZE).aircraft.airframe)


def test_logs_add_up_and_the_other_spin_is_found(tmp_path):
    flight = fly(replace(TRUTH, spin=-TRUTH.spin), 1, 20)
    halves = [save(tmp_path / f"{index}.csv", rows) for index, rows in enumerate(np.split(flight, 2))]
    airframe = trainer.identify(halves, **SIZE).aircraft.airframe
    assert misses(airframe) == {"yaw": pytest.approx(2, abs=0.15)}


@pytest.mark.parametrize("spin", [1, -1])
def test_with_a_quiet_yaw_the_controller_gives_the_spin_away(tmp_path, spin):
    log = save(tmp_path / "log.csv", fly(replace(TRUTH, spin=spin), 2, 15, (1, 1, 1, 0)))
    assert trainer.identify(log, **SIZE).aircraft.airframe.rotor_directions[0] == -spin


def test_a_quiet_axis_falls_back_on_the_estimate_and_says_so(tmp_path):
    rows = flown((1, 1, 1, 0))
    result = trainer.identify(save(tmp_path / "log.csv", rows), **SIZE)
    assert result.assumed == ("yaw, since it hardly moved",) and "assumed from the size" in result.text
    assert result.aircraft.airframe.torque_constant == pytest.approx(0.12 * TRUTH.arm, 1e-3)
    assert result.aircraft.uncertainty.torque_constant == 0.4
    assert set(misses(result.aircraft.airframe)) <= {"yaw"}
    for moment, direction in ((0.05, -1), (-0.05, 1)):
        (tmp_path / "log.ulg").write_bytes(flight_logs.ulog(rows, CA_ROTOR0_KM=moment))
        assert (
            trainer.identify(tmp_path / "log.ulg", **SIZE).aircraft.airframe.rotor_directions[0] == direction
        )


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (lambda: flown((0, 0, 0, 0)), "too gentle.* punch the throttle.* twist"),
        (lambda: flown((1, 0, 1, 0)), "these: for roll, rock it sharply left and right; for yaw, [^;]*$"),
        (lambda: flown()[: 5 * HZ], "s are needed"),
        (lambda: flown()[::10], "at 20 Hz"),
        (lambda: flown() * ([1000] + [1] * 10), "seconds of log|unit of its time"),
        (lambda: flown() * ([1] * 10 + [-1]), r"\+9.81 at rest"),
        (lambda: flown() * ([1] * 6 + [-1, -1] + [1] * 3), "in pitch it turns against its motors"),
        (lambda: flown() * ([1] * 5 + [57.3] * 3 + [1] * 3), "the gyro's unit"),
        (lambda: flown() * ([1] * 8 + [1 / 9.81] * 3), r"\+9.81 at rest"),
        (lambda: flown()[:, [0, 1, 3, 4, 2, *range(5, 11)]], "order of the motors"),
        (lambda: flown()[:, [0, 2, 1, 3, 4, *range(5, 11)]], "order of the motors"),
    ],
)
def test_a_flight_that_cannot_be_trusted_is_refused(tmp_path, rows, message):
    with pytest.raises(CodegenError, match=message):
        trainer.identify(save(tmp_path / "log.csv", rows()), **SIZE, out=tmp_path / "airframe.toml")
    assert [path.name for path in tmp_path.iterdir()] == ["log.csv"]


def test_wrong_options_are_refused_and_a_users_file_is_kept(tmp_path):
    log, out = save(tmp_path / "log.csv", flown()), tmp_path / "mine.toml"
    out.write_text("mass = 1")
    for options, message in [
        ({"out": out}, "force=True"),
        ({"out": log, "force": True}, ".toml"),
        ({"mass": 1000 * TRUTH.mass}, "grams"),
        ({"arm_length": float("nan")}, "`arm_length` must be"),
    ]:
        with pytest.raises(CodegenError, match=message):
            trainer.identify(log, **SIZE | options)
    assert out.read_text() == "mass = 1"
    found = trainer.identify(log, **SIZE, out=out, force=True).aircraft
    assert load_aircraft(out).is_like(found)
    out.write_text(out.read_text().replace("latency = 0.0", "latency = 0.1"))
    with pytest.raises(CodegenError, match="edited"):
        trainer.identify(log, **SIZE, out=out)
