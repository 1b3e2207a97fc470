"""A flat dataclass as one attribute of JSON. Fields that a later release adds are passed over."""

import json
from dataclasses import asdict
from typing import Any, get_type_hints

from codegen.errors import CodegenError


def record_text(record: Any) -> str:
    return "" if record is None else json.dumps(asdict(record))


def read_record[Record](kind: type[Record], text: str) -> Record:
    types = get_type_hints(kind)
    try:
        stored = json.loads(text).items()
        values = {name: _typed(name, value, types[name]) for name, value in stored if name in types}
        return kind(**values)
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise CodegenError(f"it is damaged ({error})") from None


def _typed(name: str, value: object, kind: Any) -> object:
    if type(value) is int and issubclass(float, kind):
        return float(value)
    if not isinstance(value, kind):
        raise TypeError(f"{name} is a {type(value).__name__}")
    return value
