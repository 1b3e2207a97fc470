"""The file that a command reads, and the options for what that file leaves out."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from codegen import formats
from codegen.cli.parsing import SEVERAL, numbers
from codegen.model import Policy
from codegen.options import Gates

_outside = partial(Option, rich_help_panel="What the file leaves outside")
_open = partial(Option, rich_help_panel="What the file leaves open; a refusal names the one to give")


def _bounds(text: str) -> Sequence[list[float]]:
    given = numbers(text)
    if len(given) == 1:
        return [-given[0]], given
    if len(given) % 2:
        raise BadParameter("give LIMIT, LOW HIGH, or LOW HIGH for each action in turn")
    return given[0::2], given[1::2]


@dataclass(frozen=True)
class Source:
    """The fields are the arguments of `codegen.load`."""

    path: Annotated[
        Path,
        Argument(metavar="FILE", help="A file of RLtools, PyTorch, ONNX, TFLite or Stable-Baselines3."),
    ]
    example: Annotated[
        Path | None,
        _outside(
            metavar="FILE",
            help="Real observations, as .npz or a log's CSV. With actions, it proves how the file was read.",
        ),
    ] = None
    normalizer: Annotated[
        str | None,
        _outside(metavar="FILE", help="A VecNormalize pickle, mean and var as .npz or JSON, or none."),
    ] = None
    action_clip: Annotated[
        object,
        _outside(parser=_bounds, metavar=SEVERAL, help="LIMIT, LOW HIGH, or LOW HIGH for each action."),
    ] = None
    action_scale: Annotated[
        object,
        _outside(parser=numbers, metavar=SEVERAL, help="After the clip: one factor, or one for each action."),
    ] = None
    action_offset: Annotated[
        object,
        _outside(parser=numbers, metavar=SEVERAL, help="Added last: one number, or one for each action."),
    ] = None
    output: Annotated[
        str | None, _open(metavar="NAME", help="The output, or the network, that gives the action.")
    ] = None
    activations: Annotated[
        str | None, _open(metavar="NAMES", help="For bare weights, one for each dense layer: tanh,tanh,none.")
    ] = None
    gru: Annotated[Gates | None, _open(help="The GRU's tanh and sigmoid.")] = None
    agents: Annotated[int | None, _open(metavar="N", help="The number of agents.")] = None
    td3_clamp: Annotated[bool | None, _open(help="Whether TD3's clamp ends a tar's network.")] = None

    def load(self) -> Policy:
        return formats.load(**asdict(self))
