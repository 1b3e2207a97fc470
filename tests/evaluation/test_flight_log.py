"""`codegen verify --log`: logs as they are really saved pass, and wrong ones do not."""

import json
from functools import cache

import numpy as np
import pytest

import codegen
from codegen.evaluation.controllers import Library
from codegen.evaluation.replay import check_log
from codegen.formats.flight_log import read_log
from codegen.lowering import lower
from codegen.model import Policy
from tests.support.builds import CORE
from tests.support.command import codegen_command
from tests.support.policies import Seeded

POLICY = Policy(Seeded().chain(3, (6, "GRU"), (2, "IDENTITY")))
OBSERVATIONS = Seeded(1).values(20, 3)
NAMES = "obs0,obs1,obs2,action0,action1"


def flown(observations=OBSERVATIONS):
    return np.hstack([observations, POLICY.run(observations[:, None])[:, 0]])


def text(rows, names=NAMES, form="%.9g"):
    return "".join(
        f"{line}\n" for line in [names, *(",".join(form % value for value in row) for row in rows)]
    )


@cache
def library():
    return Library(POLICY, lower(POLICY, CORE, "float32").program)


def checked(folder, content):
    (folder / "log.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return check_log(POLICY, library(), read_log(folder / "log.csv", 3, 2), 1e-5)


def test_the_tolerance_of_int8_excuses_no_difference_in_a_log(tmp_path):
    (tmp_path / "log.csv").write_text(text(flown() + np.array([0, 0, 0, 0.02, 0])))
    assert not check_log(POLICY, library(), read_log(tmp_path / "log.csv", 3, 2), 0.1).passed


@pytest.mark.parametrize(
    "content",
    [
        text(flown()),
        text(flown()).partition("\n")[2],
        text(flown(), form="%.4f"),
        text(flown(), form="%g"),
        text(flown(), f"# {NAMES}".replace(",", " "), "%.18e").replace(",", " "),
        "\ufeffFlight 7\r\n\r\n"
        + text(flown()).replace(",", ";").replace(".", ",").replace("\n", ";\r\n")
        + ";;\r\n",
        text(
            np.c_[range(20), flown()[:, ::-1]],
            'Timestamp, policy.act1,"Action[0]",obs_2,Observation 1,input0',
        ),
    ],
    ids=["plain", "no header", "four decimals", "six digits", "numpy", "spreadsheet", "other names"],
)
def test_a_true_log_passes_and_one_changed_action_does_not(tmp_path, content):
    assert checked(tmp_path, content).detail.startswith("20 steps")
    log = read_log(tmp_path / "log.csv", 3, 2)
    np.testing.assert_allclose(np.hstack([log.observations, log.actions]), flown(), atol=6e-5)
    log.actions[7, 1] += 0.002
    result = check_log(POLICY, library(), log, 1e-5)
    assert not result.passed and f"line {log.lines[7]} has action1" in result.detail


@pytest.mark.parametrize(
    ("column", "marks"),
    [("reset", 2 * [1, *[0] * 19]), ("episode", [4] * 20 + [5] * 20), ("step", 2 * [*range(1, 21)])],
)
def test_a_column_says_where_the_memory_was_reset(tmp_path, column, marks):
    twice = np.vstack([flown(), flown()])
    assert checked(tmp_path, text(np.c_[twice, marks], f"{NAMES},{column}")).passed
    assert "every committed step" in checked(tmp_path, text(twice)).detail


def test_peeks_refused_steps_repeats_and_idle_rows_leave_the_memory_alone(tmp_path):
    rows = [[9, 9, 9, 9, 9, 1, 0, 0]]
    for index, row in enumerate(flown()):
        peek = flown(np.vstack([OBSERVATIONS[: index + 1], [1, 2, 3]]))[-1]
        rows += [[*row, 1, 1, 3 * index]] * 2 + [
            [*peek, 0, 1, 3 * index + 1],
            [np.nan, 0, 0, 0, 0, 1, 1, 3 * index + 2],
        ]
    result = checked(tmp_path, text(rows, f"{NAMES},committed,active,step"))
    assert result.passed and result.detail.startswith("40 steps") and "20 more" in result.detail


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "found no line that names the columns obs0 to obs2 and action0 to action1"),
        (NAMES, "no rows"),
        (text(flown()[:, :4], NAMES[:-8]), "0 columns action1"),
        (text(np.c_[flown(), range(20)], NAMES + ",obs3"), "another's log"),
        (text(flown()) + "1,2\n", "line 22 has 2 values"),
        (text(flown()) + "1,2,x,4,5\n", "line 22: obs2 is 'x'"),
        (text(flown()) + "# landed\n#DIV/0!,2,3,4,5\n", "line 23: obs0 is '#DIV/0!'"),
        (text(flown(), form="%.1f"), "too coarse"),
        (text(flown() * np.nan), "no row in which"),
        (text(flown()).encode("utf-16"), "UTF-8"),
    ],
    ids=range(10),
)
def test_refusals(tmp_path, content, message):
    with pytest.raises(codegen.CodegenError, match=message):
        checked(tmp_path, content)


def test_the_command_tells_the_policy_that_flew_from_another(tmp_path):
    (tmp_path / "flight.csv").write_text(text(flown()))
    for policy, status in ((POLICY, 0), (Policy(Seeded(2).chain(3, (6, "GRU"), (2, "IDENTITY"))), 1)):
        codegen.save(policy, tmp_path / "policy.h5")
        done = codegen_command(
            "verify", "policy.h5", "--target", "host", "--log", "flight.csv", "--json", cwd=tmp_path
        )
        assert done.returncode == status and json.loads(done.stdout)["checks"][-1]["passed"] != status
    assert "flight.csv is not what this policy flew: line 2" in done.stderr
