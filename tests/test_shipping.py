"""What users get: the wheel, the README's commands, and the example output."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from itertools import cycle

import pytest

import codegen
from tests.support.builds import failures, running
from tests.support.command import codegen_command
from tests.support.policies import ROOT

EXAMPLE = ROOT / "examples" / "hover.h5"


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def exports_the_example(folder, **variables):
    done = codegen_command("export", EXAMPLE, cwd=folder, env=os.environ | variables)
    assert done.returncode == 0, done.stderr
    return contents(folder / "out") == contents(ROOT / "out" / "example")


def test_the_example_output_is_current_and_runs(tmp_path):
    """To update it: codegen export examples/hover.h5 --out out/example"""
    policy = codegen.load(EXAMPLE)
    codegen.export(policy, tmp_path)
    committed = contents(ROOT / "out" / "example")
    assert contents(tmp_path) == committed
    with running(policy, files=committed) as runner:
        assert not failures(policy, runner)


def test_the_wheel_runs_the_main_job_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "out"))
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation"],
        cwd=source,
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as wheel:
        wheel.extractall(site)
    for folder, packaged in (
        ("codegen", "codegen"),
        ("trainer", "trainer"),
        ("templates", "codegen/templates"),
    ):
        for path in [*(ROOT / folder).rglob("*.py"), *(ROOT / folder).rglob("*.jinja")]:
            assert (site / packaged / path.relative_to(ROOT / folder)).is_file()
    assert exports_the_example(tmp_path, PYTHONPATH=str(site))
    # In a clone, Python takes the clone's package before the installed one.
    assert exports_the_example(source, PYTHONPATH=str(site))


def test_a_damaged_or_foreign_template_cache_stops_no_export(tmp_path):
    assert exports_the_example(tmp_path, TMPDIR=str(tmp_path))
    (cache,) = tmp_path.glob("_jinja2-cache-*")
    for length, entry in zip(cycle((0, 5, 16, 20, 40, 200)), cache.iterdir()):
        entry.write_bytes(entry.read_bytes()[:length])
    assert exports_the_example(tmp_path, TMPDIR=str(tmp_path))
    shutil.rmtree(cache)
    cache.touch()  # Jinja refuses this as it does a folder of another owner
    assert exports_the_example(tmp_path, TMPDIR=str(tmp_path))


def test_the_python_in_the_docs_runs(tmp_path):
    shutil.copy(EXAMPLE, tmp_path / "checkpoint.h5")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.DOTALL)
    subprocess.run([sys.executable, "-c", "\n".join(blocks)], cwd=tmp_path, check=True)
    assert (tmp_path / "out" / "hover.hpp").is_file()


@pytest.mark.parametrize(("page", "run"), [("trainer.md", "pendulum"), ("quadrotor.md", "gentle")])
def test_the_python_about_the_trainer_runs(tmp_path, page, run):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    subprocess.run([sys.executable, "-c", "\n".join(blocks)], cwd=tmp_path, check=True)
    assert codegen.load(tmp_path / "runs" / run / "checkpoint.h5").bounded
