"""Imports run one way, from the command down to the model."""

import re

from tests.support.policies import ROOT

# Each may import only what stands before it.
ORDER = [
    *("errors", "limits", "extras", "files", "tables", "options", "targets", "charts"),
    *("model", "formats", "lowering", "persist_code", "outputs", "toolchain", "flight", "evaluation"),
    *("exporting", "trainer", "cli"),
]


def test_imports_run_one_way():
    for path in [
        *ROOT.glob("codegen/[a-z]*.py"),
        *ROOT.glob("codegen/*/**/*.py"),
        *ROOT.glob("trainer/**/*.py"),
    ]:
        package, part = path.relative_to(ROOT).with_suffix("").parts[:2]
        allowed = ORDER[: ORDER.index(package if package == "trainer" else part) + 1]
        imported = re.findall(
            r"^ *from (?:codegen\.|codegen import |(?=trainer))([a-z_]+)", path.read_text(), re.M
        )
        assert set(imported) <= set(allowed), path
