"""Tables of named values that users write: settings, and airframe files."""

import math
import re
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from codegen.errors import CodegenError, quoted

TEXT_BYTES = 2**20
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def checked_value(name: str, value: Any, kind: type, rules: Mapping[str, Any]) -> Any:
    if hasattr(value, "item") and not value.shape:  # a NumPy scalar
        value = value.item()
    whole = type(value) is float and value.is_integer()
    if (kind is int and whole) or (kind is float and type(value) is int and abs(value) < 2**63):
        value = kind(value)
    if not isinstance(value, kind) or isinstance(value, bool) != (kind is bool):
        raise CodegenError(f"{name} must be {_KINDS[kind]}, not {repr(value)[:80]}")
    if isinstance(value, str) and rules.get("choices") and value not in rules["choices"]:
        raise CodegenError(f"{name} must be one of {', '.join(rules['choices'])}, not {quoted(value)}")
    if isinstance(value, int | float) and kind is not bool:
        low, high = rules["range"]
        if not low <= value <= high or value == math.inf:
            allowed = f"at least {low:g} and finite" if high == math.inf else f"from {low:,} to {high:,}"
            raise CodegenError(f"{name} must be {allowed}, not {value}")
    return value


def require_known(name: str, known: Mapping[str, object], what: str, listing: str = "") -> None:
    if name not in known:
        close = get_close_matches(name[:80], known, 1)
        others = listing or f"known ones are {', '.join(known)}"
        hint = f"did you mean {close[0]}?" if close else others
        raise CodegenError(f"unknown {what} {quoted(name)}; {hint}")


def read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as stream:
            text = stream.read(TEXT_BYTES + 1)
    except OSError as error:
        raise CodegenError(f"cannot read it: {error.strerror}") from None
    except UnicodeDecodeError:
        raise CodegenError("it is not UTF-8 text; save it as UTF-8") from None
    if len(text) > TEXT_BYTES:
        raise CodegenError(f"it is over the limit of {TEXT_BYTES:,} characters")
    return text


def parse_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        line = ", in " + quoted(text.split("\n")[int(place[1]) - 1]) if place else ""
        raise CodegenError(
            f'it is not valid TOML: {error}{line}; values look like 0.5, "text", true or [1, 2]'
        ) from None
