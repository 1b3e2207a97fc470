"""Named columns of a CSV file, as a logger or a spreadsheet saves them."""

import csv
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO, TextIOWrapper
from itertools import chain, islice

import numpy as np

from codegen import limits
from codegen.errors import CodegenError, quoted
from codegen.model.airframe import GRAVITY
from trainer.arrays import Array

SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6}
RATES = {"rad/s": 1.0, "deg/s": math.pi / 180, "°/s": math.pi / 180}
ACCELERATIONS = {"m/s/s": 1.0, "m/s^2": 1.0, "m/s²": 1.0, "m/s2": 1.0, "g": GRAVITY}
_TITLE_LINES = 300
_LINE_LETTERS = 20_000


@dataclass(frozen=True)
class Table:
    content: bytes
    heading_line: int
    delimiter: str
    names: list[str]
    units: list[str]

    @classmethod
    def find(cls, content: bytes, columns: Sequence[str]) -> Table | None:
        """The heading is the first line that names two of the columns."""
        wanted = set(map(_name, columns))
        for number, line in enumerate(islice(_lines(content), _TITLE_LINES), 1):
            delimiter = next((each for each in ";\t,|" if each in line), " ")
            parts = [cell.lower().partition("(") for cell in _cells(line.lstrip("# "), delimiter)]
            names = [_name(name) for name, _, _ in parts]
            if len(wanted.intersection(names)) > 1:
                return cls(content, number, delimiter, names, [unit.strip(" )") for _, _, unit in parts])
        return None

    def has(self, column: str) -> bool:
        return _name(column) in self.names

    def unit(self, column: str) -> str:
        return self.units[self.names.index(_name(column))]

    def scales(self, columns: Sequence[str], known: Mapping[str, float], unnamed: float) -> Array:
        """To SI units, from the units that the headings name in parentheses."""
        for column in columns:
            if (unit := self.unit(column)) and unit not in known:
                raise CodegenError(f"{column} is in {quoted(unit)}, and not in {' or '.join(known)}")
        return np.array([known.get(self.unit(column), unnamed) for column in columns])

    def read(self, columns: Sequence[str]) -> Array:
        """The first column is the time. The last row is left out, since a cut may have shortened it."""
        for column in columns:
            if (count := self.names.count(_name(column))) != 1:
                raise CodegenError(f"line {self.heading_line} names {count} columns {column}; one is needed")
        number, line = 0, ""

        def rows() -> Iterator[str]:
            nonlocal number, line
            waiting = None
            for row in islice(enumerate(_lines(self.content), 1), self.heading_line, None):
                if row[1].strip(f'{self.delimiter}" \n\0') and not row[1].startswith("# "):
                    if waiting:
                        number, line = waiting
                        yield self._checked(number, line)
                    waiting = row

        lines = rows()
        if (first := next(lines, None)) is None:
            raise CodegenError("it has no rows of numbers")
        try:
            table = np.loadtxt(
                chain([first], lines),
                delimiter=None if self.delimiter == " " else self.delimiter,
                usecols=[self.names.index(_name(column)) for column in columns],
                comments=None,
                quotechar='"',
                ndmin=2,
            )
        except ValueError:
            raise CodegenError(f"line {number} lacks a number that is needed: {quoted(line)}") from None
        limits.require(table.size, limits.LOG_VALUES, "values")
        if len(back := np.flatnonzero(table[1:, 0] < table[:-1, 0])):
            before, after = table[back[0] : back[0] + 2, 0]
            raise CodegenError(
                f"the time goes back from {before:g} to {after:g}; give each flight its own file"
            )
        return table

    def _checked(self, number: int, line: str) -> str:
        """An empty cell is a missing sample. Where commas do not part the columns, they are decimal ones."""
        may_be_long = line.count(self.delimiter) >= len(self.names)  # far quicker than parsing it
        if may_be_long and (count := len(_cells(line, self.delimiter))) > len(self.names):
            raise CodegenError(f"line {number} has {count} values, where {len(self.names)} are expected")
        line = line.replace("\N{MINUS SIGN}", "-").rstrip("\n")
        if self.delimiter != " " and "" in (cells := line.split(self.delimiter)):
            line = self.delimiter.join(cell or "nan" for cell in cells)
        return line if self.delimiter == "," else line.replace(",", ".")


def _lines(content: bytes) -> Iterator[str]:
    return TextIOWrapper(BytesIO(content), "utf-8-sig", "replace")


def _cells(line: str, delimiter: str) -> list[str]:
    text = line[:_LINE_LETTERS].rstrip(f"{delimiter} \n")
    return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])


def _name(heading: str) -> str:
    """Gyro X, gyro_x and gyroX are one name. A bracket stays: it tells Betaflight's motor[0] from motor0."""
    return re.sub(r"[\s_-]", "", heading.lower())
