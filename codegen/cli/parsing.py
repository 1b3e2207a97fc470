"""What typer lacks: options that commands share, several numbers after one option, and numbers like 3e6."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import fields, is_dataclass
from inspect import Parameter, Signature, signature
from itertools import pairwise
from typing import Any

from typer import BadParameter
from typer.core import TyperCommand, TyperGroup, TyperOption

_NUMBER = re.compile(r"[-+]?(\.?\d[\d_.]*(e[-+]?\d+)?|inf(inity)?|nan)", re.IGNORECASE)
_KEYWORD = re.compile(r"`(\w+)(?:='?([^`']*)'?)?`")

SEVERAL = "X..."  # the metavar of an option that takes every number after it


def _show_flags_bare(options: Iterable[object]) -> None:
    """Or each would seem to take a <bool>."""
    for option in options:
        if isinstance(option, TyperOption) and option.is_flag:
            option.metavar = " "


class Group(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _show_flags_bare(self.get_params(ctx))
        super().format_help(ctx, formatter)


class Command(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _show_flags_bare(self.get_params(ctx))
        super().format_help(ctx, formatter)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for before, word in pairwise(["the command", *args]):
            # Or an unset $AIRFRAME would mean the default.
            if not ctx.resilient_parsing and (not word or re.fullmatch(r"--[\w-]+=", word)):
                raise BadParameter(f"the value after {word or before} is empty")
        greedy = {name for option in self.params if option.metavar == SEVERAL for name in option.opts}
        words: list[str] = []
        for word in args:
            if len(words) > 1 and words[-2] in greedy and _NUMBER.fullmatch(word):
                words[-1] += f" {word}"
            else:
                words.append(word)
        return super().parse_args(ctx, words)


def spread(command: Callable[..., None]) -> Callable[..., None]:
    """Shows typer the fields of each parameter that is a dataclass, and gathers them again for the call."""
    own = signature(command).parameters.values()
    groups: dict[str, Any] = {each.name: each.annotation for each in own if is_dataclass(each.annotation)}
    options = [
        option.replace(kind=Parameter.KEYWORD_ONLY)
        for each in own
        for option in (signature(each.annotation).parameters.values() if each.name in groups else [each])
    ]

    def gather(**given: Any) -> None:
        gathered = {
            name: group(**{field.name: given.pop(field.name) for field in fields(group)})
            for name, group in groups.items()
        }
        command(**given, **gathered)

    gather.__dict__["__signature__"], gather.__doc__ = Signature(options), command.__doc__
    return gather


def as_flags(message: str) -> str:
    """A refusal names Python's keywords, as in `force=True` or `gru='fast'`. Here they become options."""

    def flag(keyword: re.Match[str]) -> str:
        name, value = keyword[1].replace("_", "-"), keyword[2]
        if value == "False":
            return f"--no-{name}"
        return f"--{name}" if value in (None, "True") else f"--{name} {value}"

    return _KEYWORD.sub(flag, message)


def number(low: float = -math.inf, high: float = math.inf, *, whole: bool = False) -> Callable[[str], Any]:
    """3e6 counts as a whole number."""

    def parse(given: str | float) -> float:
        text = str(given)
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if math.isnan(value) or (whole and not value.is_integer()):
            raise BadParameter(f"{text!r} is not a {'whole number' if whole else 'number'}")
        if not low <= value <= high:
            bounds = f"from {low:,} to {high:,}" if high < math.inf else f"{low:,} or more"
            raise BadParameter(f"{text} is not {bounds}")
        return int(text if text.isdecimal() else value) if whole else value

    return parse


def numbers(text: str) -> list[float]:
    return [number()(word) for word in text.split(" ")]


def positive(text: str) -> float:
    value: float = number()(text)
    if not 0 < value < math.inf:
        raise BadParameter(f"{text} is not a positive number")
    return value
