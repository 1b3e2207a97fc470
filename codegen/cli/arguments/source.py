"""The file to read, and what it may leave out."""

from argparse import ArgumentParser, BooleanOptionalAction
from pathlib import Path

from codegen.cli.arguments.common import values
from codegen.options import Gates


def add_source(command: ArgumentParser) -> None:
    command.add_argument(
        "file",
        type=Path,
        metavar="FILE",
        help="an RLtools checkpoint (HDF5, tar, checkpoint.h), an ONNX model or a Stable-Baselines3 zip",
    )
    outside = command.add_argument_group("what the file leaves outside")
    outside.add_argument(
        "--normalizer",
        metavar="FILE",
        help="a VecNormalize pickle, or mean and var as .npz or JSON; `none` if there was no normaliser",
    )
    outside.add_argument(
        "--action-clip",
        type=float,
        nargs="+",
        metavar="X",
        help="LIMIT, LOW HIGH, or LOW HIGH for each action",
    )
    outside.add_argument(
        "--action-scale",
        type=float,
        nargs="+",
        metavar="X",
        help="after the clip: one factor, or one for each action",
    )
    outside.add_argument(
        "--action-offset",
        type=float,
        nargs="+",
        metavar="X",
        help="added last: one number, or one for each action",
    )
    unstored = command.add_argument_group("what the file leaves open; a refusal names the one to give")
    unstored.add_argument("--output", metavar="NAME", help="which output of an ONNX graph is the action")
    unstored.add_argument("--gru", choices=values(Gates), help="the GRU's tanh and sigmoid")
    unstored.add_argument("--agents", type=int, metavar="N", help="the number of agents")
    unstored.add_argument(
        "--td3-clamp", action=BooleanOptionalAction, help="whether TD3's clamp ends a tar's network"
    )
