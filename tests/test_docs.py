"""Every shell block in the docs runs, unless a `<!-- not run: REASON -->` stands right above it."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

import codegen
from codegen.cli import COMMANDS
from tests.support.command import codegen_command, in_this_process, parsed
from tests.support.graphs import write_graph
from tests.support.policies import ROOT, Seeded, checkpoint

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(<!-- not run: .+ -->\n)?```(sh|toml)\n((?s:.*?))^```", re.MULTILINE)
THRESHOLD = re.compile(r"--(min-success|min-return|max-error|max-jitter) \S+")
# The test run itself stands for pip and pytest. Training and evaluation are cut short, and meet no threshold.
BRIEFLY = """set -e
pip() { :; }
pytest() { :; }
codegen() {
    case "$1" in
        train) set -- "$@" --steps 2000 ;;
        evaluate) set -- "$@" --episodes 4 ;;
        export) set -- "$@" --allow-unflown ;;
    esac
    if [ "$PYTHON" ]; then
        "$PYTHON" -m codegen "$@"
    else
        echo "$(printf '%q ' codegen "$PWD" "$@")"
        read -r status
        return "$status"
    fi
}
"""
# These start a new Python for each command, as a user does. The other pages ask this process for a fork.
STARTED_AFRESH = ("README", "evaluate")


def commands_in(text):
    lines = re.findall(r"(?:^|&& )codegen ([^&|>\n]*)", text.replace("\\\n", " "), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def run_in_a_shell(text, folder, python):
    with subprocess.Popen(
        ["bash", "-c", BRIEFLY + THRESHOLD.sub("", text)],
        cwd=folder,
        env=os.environ | {"PYTHON": python},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as shell:
        for line in shell.stdout:
            if line.startswith("codegen ") and not python:
                _, where, *arguments = shlex.split(line)
                done = codegen_command(*arguments, cwd=where)
                sys.stderr.write(done.stderr)
                print(done.returncode, file=shell.stdin, flush=True)
    return shell.returncode


def add_a_users_files(folder):
    shutil.copytree(ROOT / "examples", folder / "examples")
    shutil.copy(checkpoint("gru.h5"), folder / "checkpoint.h5")
    observations = Seeded().values(5, 1, 22)
    actions = codegen.load(folder / "checkpoint.h5").run(observations)
    np.savetxt(folder / "flight.csv", np.hstack([observations[:, 0], actions[:, 0]]), "%.9g", ",")
    # Of Isaac Lab's quadcopter's size.
    body = "x = Sub(obs, mean)  action = MatMul(x, weights)"
    constants = {"mean": Seeded().values(12), "weights": Seeded().values(12, 4)}
    write_graph(folder / "policy.onnx", "(float[1, 12] obs) => (float[1, 4] action)", body, **constants)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```sh" in page.read_text()], ids=lambda p: p.stem
)
@pytest.mark.usefixtures("brief_trials")
def test_the_shell_blocks_run(tmp_path, page):
    add_a_users_files(tmp_path)
    for excuse, language, text in BLOCK.findall(page.read_text()):
        if language == "toml":
            if named := re.match(r"# ([\w-]+\.toml)", text):
                (tmp_path / named[1]).write_text(text)
            continue
        for arguments in commands_in(text):
            parsed(arguments)
        if excuse:
            continue
        assert not re.search(r"\b(git|ssh|dask|curl|scheduler)\b", text), (
            "a test must not run this; excuse it"
        )
        assert run_in_a_shell(text, tmp_path, sys.executable * (page.stem in STARTED_AFRESH)) == 0, text


@pytest.mark.parametrize("command", COMMANDS)
def test_each_help_ends_in_an_example_that_parses(capsys, command):
    in_this_process(command, "--help")
    (example,) = commands_in(" ".join(capsys.readouterr().out.rpartition("Example: ")[2].split()))
    assert example[0] == command and parsed(example)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
