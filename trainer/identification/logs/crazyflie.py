"""The binary log of Bitcraze's Micro SD card deck. Its axes and its motor order are ours.

A header lists the kinds of event with their variables. Records follow, each a kind, a time and that kind's
values. A CRC-32 ends a log that was stopped in good order.
"""

import re
import zlib
from io import BytesIO

import numpy as np

from codegen.errors import CodegenError
from codegen.model.airframe import GRAVITY
from trainer.identification.logs.log import CUT_SHORT, Log, Signal

MAGIC = b"\xbc"
_CLOCKS = {1: ("<u4", 1e-3), 2: ("<u8", 1e-6)}  # by version
_TYPES = dict(zip("bBhHiIfe", ("i1", "u1", "<i2", "<u2", "<i4", "<u4", "<f4", "<f2"), strict=True))
_NAME_BYTES = 128


def read(content: bytes) -> Log:
    stream = BytesIO(content)
    stream.seek(len(MAGIC))
    if (version := _count(stream)) not in _CLOCKS:
        raise CodegenError(f"this uSD log has version {version}, and only 1 and 2 are known")
    clock, tick = _CLOCKS[version]
    layouts = dict(_event(stream, clock) for _ in range(_count(stream)))
    whole = zlib.crc32(memoryview(content)[:-4]) == int.from_bytes(content[-4:], "little")
    events = _records(content, stream.tell(), layouts)

    def signal(names: list[str], scale: float) -> Signal:
        holding = [records for records in events if set(names) <= set(records.dtype.names or ())]
        if not holding:
            raise CodegenError(f"it lacks {', '.join(names)}; list them in the card's config.txt")
        records = max(holding, key=len)
        with np.errstate(invalid="ignore"):  # damaged bytes can spell a signalling NaN
            values = np.column_stack([records[name].astype(float) for name in names])
        return Signal.of(records["time"] * tick, values * scale)

    return Log(
        "Crazyflie",
        signal([f"motor.m{motor}" for motor in (1, 2, 3, 4)], 1 / 65535),
        signal([f"gyro.{axis}" for axis in "xyz"], np.pi / 180),
        signal([f"acc.{axis}" for axis in "xyz"], GRAVITY),
        () if whole else (CUT_SHORT,),
    )


def _event(stream: BytesIO, clock: str) -> tuple[bytes, np.dtype]:
    kind, _ = stream.read(2), _text(stream)
    fields = {"kind": "<u2", "time": clock}
    for index in range(_count(stream)):
        variable = re.fullmatch(r"(.+)\((.)\)", _text(stream))
        if not variable or variable[2] not in _TYPES:
            raise CodegenError("this uSD log's header is damaged")
        fields[f"repeat {index}" if variable[1] in fields else variable[1]] = _TYPES[variable[2]]
    return kind, np.dtype(list(fields.items()))


def _records(content: bytes, start: int, layouts: dict[bytes, np.dtype]) -> list[np.ndarray]:
    """Of each kind, up to the first record that is incomplete or of no kind."""
    sizes = {kind: layout.itemsize for kind, layout in layouts.items()}
    gathered = {kind: bytearray() for kind in layouts}
    while (kind := content[start : start + 2]) in sizes and (end := start + sizes[kind]) <= len(content):
        gathered[kind] += content[start:end]
        start = end
    return [np.frombuffer(gathered[kind], layout) for kind, layout in layouts.items()]


def _count(stream: BytesIO) -> int:
    return int.from_bytes(stream.read(2), "little")


def _text(stream: BytesIO) -> str:
    start = stream.tell()
    text, ended, _ = stream.read(_NAME_BYTES).partition(b"\0")
    if not ended:
        raise CodegenError("this uSD log's header is damaged or cut short")
    stream.seek(start + len(text) + 1)
    return text.decode(errors="replace")
