"""Each reader gives back what was flown, in our units, axes and order of rotors."""

from contextlib import suppress
from functools import cache, partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.identification.logs import HEADER
from codegen import CodegenError
from tests.support.flight_logs import betaflight, crazyflie, flown, sampled, ulog
from trainer.identification.flight import Flight
from trainer.identification.logs import read_log

PLAIN = f"{HEADER}\n" + "".join(
    f"{row / 100},0.1,0.2,0.3,0.4,1.5,-2.5,3.5,-4.5,5.5,9.5\n" for row in range(4)
)


def read(folder, content):
    (folder / "log").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_log(folder / "log")


@pytest.mark.parametrize(
    "write",
    [
        crazyflie,
        partial(crazyflie, version=1),
        betaflight,
        partial(betaflight, one_g=512, motor_range=(1000, 2000)),
        partial(betaflight, one_g=None),
        ulog,
        partial(ulog, full_rate=True),
    ],
)
def test_a_log_reads_back(tmp_path, write):
    log = read(tmp_path, write(flown()))
    time, *columns = sampled(flown())
    for signal, values, step in zip(
        (log.commands, log.gyro, log.accel), columns, (1e-3, 0.01, 0.05), strict=True
    ):
        rows = np.searchsorted(time, signal.time - 1e-5)
        assert signal.period < 0.021 and np.ptp(signal.time) > 19.9
        np.testing.assert_allclose(signal.time, time[rows], atol=1e-6)
        np.testing.assert_allclose(signal.values, values[rows], atol=step)
    assert not any("cut short" in note for note in log.notes)


@pytest.mark.parametrize(
    "text",
    [
        PLAIN[:-3],
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        "Flight 3, indoors\n\n# " + PLAIN + ",,,\n",
        PLAIN.replace(",", ";").replace(".", ",").replace("-", "\N{MINUS SIGN}"),
        PLAIN.replace(",", "\t").replace("gyro_x", "Gyro X (rad/s)"),
        PLAIN.replace("time", "time (ms)")
        .replace("\n0.0,", "\n0,")
        .replace("0.01,", "10,")
        .replace("0.02,", "20,"),
        "".join(f'"a, b","{line.replace(",", '","')}"\n' for line in PLAIN.splitlines()),
    ],
)
def test_a_csv_may_come_from_a_spreadsheet(tmp_path, text):
    log = read(tmp_path, text)
    assert log.gyro.time.tolist() == [0, 0.01, 0.02]
    values = np.hstack([log.commands.values, log.gyro.values, log.accel.values])
    assert values.tolist() == [[0.1, 0.2, 0.3, 0.4, 1.5, -2.5, 3.5, -4.5, 5.5, 9.5]] * 3


def test_an_empty_cell_is_a_missing_sample_of_that_sensor_alone(tmp_path):
    log = read(tmp_path, PLAIN.replace("9.5\n0.02", "\n0.02").replace("1.5", "", 1))
    assert log.gyro.time.tolist() == [0.01, 0.02] and log.accel.time.tolist() == [0, 0.02]
    assert len(log.commands.time) == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: b"", "nor a CSV"),
        (lambda: b"H Product:Blackbox flight data recorder", "blackbox_decode"),
        (lambda: HEADER, "no rows"),
        (lambda: PLAIN.replace("gyro_y", "gyro_x"), "2 columns gyro_x"),
        (lambda: PLAIN.replace("gyro_y", "gyro_y (rpm)"), "gyro_y is in 'rpm'"),
        (lambda: PLAIN.replace("0.01,0.1", "0.01,#N/A"), "line 3 lacks a number"),
        (lambda: PLAIN.replace("0.01,", "0.01,7,"), "line 3 has 12 values"),
        (lambda: PLAIN.replace("0.02", "0.001"), "time goes back"),
        (lambda: PLAIN.replace("0.4", "1400"), "from 0 to 1"),
        (lambda: betaflight(flown()[:99], one_g=2900), "--unit-acceleration"),
        (lambda: betaflight(flown()[:99]).replace(b"loopIteration", b"motor[4]"), "more than four"),
        (lambda: crazyflie(flown()[:99]).replace(b"motor.m3", b"motor.m9"), "config.txt"),
        (lambda: crazyflie(flown()[:99])[:40], "header"),
        (lambda: ulog(flown()[:99], CA_ROTOR_COUNT=6), "quadrotor"),
        (lambda: ulog(flown()[:99], CA_ROTOR0_PY=0.0), "in an X"),
        (lambda: ulog(flown()[:99])[:9], "damaged"),
    ],
)
def test_a_refusal_names_the_cause(tmp_path, content, message):
    with pytest.raises(CodegenError, match=message):
        read(tmp_path, content())


@cache
def short_logs():
    return [PLAIN.encode(), *(write(flown()[:450]) for write in (crazyflie, betaflight, ulog))]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 3), st.floats(0, 1), st.binary(max_size=8), st.booleans())
def test_a_damaged_log_is_read_or_refused(tmp_path_factory, kind, place, noise, cut):
    content = short_logs()[kind]
    start = int(place**3 * len(content))  # most often in the header
    with suppress(CodegenError):
        damaged = content[:start] + noise + (b"" if cut else content[start + len(noise) :])
        flight = Flight.of(read(tmp_path_factory.getbasetemp(), damaged))
        assert np.isfinite(np.hstack([flight.commands, flight.gyro, flight.accel])).all()
