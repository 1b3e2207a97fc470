"""The commands and their options."""

from argparse import ArgumentParser, BooleanOptionalAction
from enum import StrEnum
from pathlib import Path

from codegen.options import DEFAULT_PRECISION, DEFAULT_TARGET, Format, Gates, Precision, RLtoolsLayout
from codegen.targets import TARGETS


def parser() -> ArgumentParser:
    root = ArgumentParser(
        prog="codegen",
        description="Turn a learned control policy into one fast, verified, dependency-free C header.",
        epilog="example: codegen export checkpoint.h5",
    )
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, example: str, *shared: ArgumentParser) -> ArgumentParser:
        return commands.add_parser(
            name,
            help=purpose,
            description=f"{purpose[0].upper()}{purpose[1:]}.",
            epilog=f"example: codegen {name} {example}",
            parents=[_checkpoint(), *shared],
            allow_abbrev=False,
        )

    export = command(
        "export",
        "check a checkpoint against its example, and write it as a header",
        "checkpoint.h5 --out firmware/src --name hover",
        _tuning(),
    )
    export.add_argument("--out", type=Path, default=Path("out"), help="the folder to write to (default: out)")
    export.add_argument("--name", default="policy", help="file name and identifier prefix (default: policy)")
    export.add_argument(
        "--format",
        choices=_values(Format),
        default="cpp",
        help="cpp (default): NAME.h and NAME.hpp; c: NAME.h; rltools: RLtools' checkpoint.h",
    )
    export.add_argument("--split", action="store_true", help="put the code and the weights in NAME.c")
    export.add_argument(
        "--rltools-layout",
        choices=_values(RLtoolsLayout),
        default="current",
        help="the RLtools release that checkpoint.h is for (default: current)",
    )
    export.add_argument("--force", action="store_true", help="replace files that codegen did not write")

    example = "checkpoint.h5 --target host"
    command(
        "verify", "compile the exported code, run it, and compare its actions", example, _tuning(), _json()
    )
    command("inspect", "show the layers, the observation layout, flash and RAM", "checkpoint.h5", _json())
    command(
        "bench", "show the cycles, time, flash, RAM and stack of a step", "checkpoint.h5", _tuning(), _json()
    )

    convert = command(
        "convert", "write a checkpoint as HDF5, or as the tar that PX4 loads", "old.h policy.tar"
    )
    convert.add_argument("out", type=Path, metavar="OUT", help="the checkpoint to write: .h5 or .tar")
    convert.add_argument("--force", action="store_true", help="replace OUT if it exists")
    return root


def _checkpoint() -> ArgumentParser:
    shared = ArgumentParser(add_help=False)
    shared.add_argument("file", type=Path, metavar="FILE", help="an RLtools HDF5, tar or checkpoint.h file")
    unstored = shared.add_argument_group("what RLtools does not store, needed only if no example tells")
    unstored.add_argument("--gru", choices=_values(Gates), help="the GRU's tanh and sigmoid")
    unstored.add_argument("--agents", type=int, metavar="N", help="the number of agents")
    unstored.add_argument(
        "--td3-clamp", action=BooleanOptionalAction, help="whether TD3's clamp ends a tar's network"
    )
    return shared


def _tuning() -> ArgumentParser:
    shared = ArgumentParser(add_help=False)
    shared.add_argument(
        "--target",
        choices=TARGETS,
        default=DEFAULT_TARGET,
        help="the machine to tune for; the code compiles anywhere (default: %(default)s)",
    )
    shared.add_argument(
        "--precision",
        choices=_values(Precision),
        default=DEFAULT_PRECISION,
        help="the accuracy of the arithmetic (default: %(default)s)",
    )
    return shared


def _json() -> ArgumentParser:
    shared = ArgumentParser(add_help=False)
    shared.add_argument("--json", action="store_true", help="print one JSON object")
    return shared


def _values(choices: type[StrEnum]) -> list[str]:
    return [choice.value for choice in choices]
