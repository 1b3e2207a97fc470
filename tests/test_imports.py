"""Imports run one way, from the command down to the model."""

import ast

from tests.support.policies import ROOT

# Each may import only what stands before it.
ORDER = [
    *("release", "errors", "limits", "extras", "files", "tables", "options", "targets", "charts"),
    *("model", "formats", "lowering", "persist_code", "outputs", "toolchain", "flight", "evaluation"),
    *("exporting", "trainer", "cli"),
]


def part(module):
    """The entry of ORDER that a dotted name belongs to, if it is ours. `codegen` itself reaches export."""
    package, _, rest = module.partition(".")
    return {"trainer": "trainer", "codegen": rest.partition(".")[0] or "exporting"}.get(package)


def imported(source):
    nodes = list(ast.walk(ast.parse(source)))
    modules = [name.name for node in nodes if isinstance(node, ast.Import) for name in node.names]
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, "a relative import would escape this test"
            modules += [f"{node.module}.{name.name}" for name in node.names]
    return set(map(part, modules)) - {None}


def test_every_spelling_of_an_import_is_seen():
    source = "import os, trainer.nn\nfrom codegen import limits\ndef f():\n    import codegen.cli as cli"
    assert imported(source) == {"trainer", "limits", "cli"}


def test_imports_run_one_way():
    for pattern in ("codegen/[a-z]*.py", "codegen/*/**/*.py", "trainer/**/*.py"):
        for path in ROOT.glob(pattern):
            own = part(".".join(path.relative_to(ROOT).with_suffix("").parts))
            assert imported(path.read_text()) <= set(ORDER[: ORDER.index(own) + 1]), path
