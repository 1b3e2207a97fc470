from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from codegen import formats
from codegen.cli.options import AllowUnfinished, AllowUnflown
from codegen.cli.source import Source
from codegen.errors import CodegenError

EXAMPLE = "checkpoint.h5 policy.tar"


def run(
    source: Source,
    out: Annotated[Path, Argument(metavar="OUT", help="The checkpoint to write: .h5 or .tar.")],
    force: Annotated[bool, Option("--force", help="Replace OUT if it exists.")] = False,
    allow_unfinished: AllowUnfinished = False,
    allow_unflown: AllowUnflown = False,
) -> None:
    """Write a checkpoint as HDF5, or as the tar that PX4 loads."""
    policy = source.load()
    if out.is_file() and not force:
        raise CodegenError(f"{out} exists, and may be a policy's only copy; move it, or give --force")
    formats.save(policy, out, allow_unfinished=allow_unfinished, allow_unflown=allow_unflown)
    print(f"Wrote {out}")
