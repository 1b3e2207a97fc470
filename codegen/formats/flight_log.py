"""A CSV file of observations and actions, as a logger or a spreadsheet saves it."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from codegen import limits
from codegen.errors import CodegenError, at, quoted
from codegen.model.arrays import Floats

Flags = NDArray[np.bool_]

_TITLE_LINES = 50
_SAMPLED_VALUES = 20_000
_KINDS = {
    "obs": "obs",
    "observation": "obs",
    "input": "obs",
    "act": "action",
    "action": "action",
    "output": "action",
}
_MARKS = ("active", "committed", "episode", "reset", "step")
_TRUTH = {"true": "1", "false": "0"}


@dataclass(frozen=True)
class FlightLog:
    lines: NDArray[np.int64]
    observations: Floats
    actions: Floats
    marks: dict[str, Floats]  # those of the columns active, committed, episode, reset and step that it has
    decimals: int  # the most that any number has, and likewise
    digits: int

    def rounding(self, values: Floats) -> Floats:
        """How far printing may have moved each value, whether it kept decimals or significant digits."""
        size = 10 ** np.floor(np.log10(np.abs(values).clip(1e-30)) + 1)
        last_decimal, last_digit = 10.0**-self.decimals, size * 10.0 ** -min(self.digits, 8)
        step: Floats = np.maximum(last_decimal, last_digit)
        return step / 2

    def schedule(self) -> tuple[Flags, Flags, Flags]:
        """The rows that are steps; of those, the ones that follow a reset, and the ones that commit."""
        marks, everywhere = self.marks, np.ones(len(self.lines))
        flown = marks.get("active", everywhere) != 0
        resets = marks.get("reset", 0 * everywhere) != 0
        resets[1:] |= ~flown[:-1] | (np.diff(marks.get("episode", everywhere)) != 0)
        if "step" in marks:
            resets[1:] |= np.diff(marks["step"]) < 0
            # A logger that runs faster than the loop repeats rows.
            rows = np.column_stack([marks["step"], self.observations, self.actions])
            flown[1:] &= (rows[1:] != rows[:-1]).any(axis=1) | resets[1:]
        return flown, resets[flown], marks.get("committed", everywhere)[flown] != 0


def read_log(path: Path, inputs: int, outputs: int, *, needs_actions: bool = True) -> FlightLog:
    wanted = [f"obs{i}" for i in range(inputs)] + [f"action{i}" for i in range(outputs)]
    with at(path):
        try:
            limits.require(path.stat().st_size, limits.FILE_BYTES, "bytes")
            with path.open(encoding="utf-8-sig", errors="replace", newline="") as stream:
                return _read(stream, wanted, inputs, needs_actions)
        except OSError as error:
            raise CodegenError(f"cannot read it: {error.strerror}") from None
        except csv.Error as error:
            raise CodegenError(f"this is not a CSV file: {error}") from None


def _read(stream: Iterator[str], wanted: list[str], inputs: int, needs_actions: bool) -> FlightLog:
    head = list(islice(stream, _TITLE_LINES))
    if any("\0" in line for line in head):
        raise CodegenError("this is not text in UTF-8; save it as CSV in UTF-8")
    skipped, delimiter, names, wanted = _layout(head, wanted, wanted if needs_actions else wanted[:inputs])
    marks = [name for name in _MARKS if name in names]
    columns = [names.index(name) for name in wanted + marks]
    lines: list[int] = []
    rows: list[Floats] = []
    sample: list[str] = []
    reader = csv.reader(chain(head[skipped:], stream), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        # A spreadsheet's #DIV/0! starts a whole row, which a comment does not.
        if not "".join(cells).strip() or (cells[0].startswith("#") and len(cells) < len(names)):
            continue
        lines.append(skipped + reader.line_num)
        limits.require(len(lines) * len(columns), limits.LOG_VALUES, "values")
        if len(cells) < len(names) or "".join(cells[len(names) :]).strip():
            raise CodegenError(f"line {lines[-1]} has {len(cells)} values, where {len(names)} are expected")
        texts = [cells[column] for column in columns]
        try:
            rows.append(np.array(texts, np.float64))
        except ValueError:
            texts = [_plain(text, name, lines[-1]) for text, name in zip(texts, wanted + marks, strict=True)]
            rows.append(np.array(texts, np.float64))
        if len(sample) < _SAMPLED_VALUES:
            sample += texts[: len(wanted)]
    if not rows:
        raise CodegenError("it has no rows of numbers")
    table = np.array(rows)
    shapes = [number.as_tuple() for number in map(Decimal, sample) if number.is_finite()]
    return FlightLog(
        np.array(lines),
        table[:, :inputs],
        table[:, inputs : len(wanted)],
        dict(zip(marks, table[:, len(wanted) :].T, strict=True)),
        decimals=max((min(max(-int(shape.exponent), 0), 30) for shape in shapes), default=0),
        digits=max((len(shape.digits) for shape in shapes), default=0),
    )


def _layout(head: list[str], known: list[str], needed: list[str]) -> tuple[int, str, list[str], list[str]]:
    """The lines before the numbers, the delimiter, the columns' names, and those to read."""
    for index, line in enumerate(head):
        delimiter = next((each for each in ";\t,|" if each in line), " ")
        cells = next(csv.reader([line.strip("\r\n #")], delimiter=delimiter, skipinitialspace=True), [])
        while cells and not cells[-1].strip():
            cells.pop()
        names = list(map(_name, cells))
        wanted = known if "action0" in names or (len(cells) == len(known) and "obs0" not in names) else needed
        if "action0" in names or "obs0" in names:
            for name in wanted:
                if names.count(name) != 1:
                    raise CodegenError(
                        f"line {index + 1} names {names.count(name)} columns {name}; one is needed"
                    )
            if extra := [
                name for name in names if re.fullmatch(r"(obs|action)\d+", name) and name not in wanted
            ]:
                raise CodegenError(
                    f"it has a column {extra[0]}, which this policy lacks; is it another's log?"
                )
            return index + 1, delimiter, names, wanted
        if index == 0 and len(cells) == len(wanted) and all(map(_is_number, cells)):
            return 0, delimiter, wanted, wanted
    last_input = known[known.index("action0") - 1]
    raise CodegenError(
        f"found no line that names the columns obs0 to {last_input} and action0 to {known[-1]}; without one,"
        f" every line must hold just those {len(known)} numbers"
    )


def _name(cell: str) -> str:
    """policy.obs3, Observation[3] and obs_3 are all obs3."""
    name = cell.strip().lower().rpartition(".")[2]
    match = re.fullmatch(r"([a-z]+)[ _\[]*(\d{1,6})\]?", name, re.ASCII)
    return f"{_KINDS[match[1]]}{int(match[2])}" if match and match[1] in _KINDS else name


def _plain(text: str, column: str, line: int) -> str:
    """No logger groups thousands, so a comma is a decimal one."""
    plain = _TRUTH.get(text.strip().lower(), text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    if not _is_number(plain):
        raise CodegenError(f"line {line}: {column} is {quoted(text)}, which is not a number")
    return plain


def _is_number(text: str) -> bool:
    try:
        float(text.replace(",", "."))
    except ValueError:
        return False
    return True
