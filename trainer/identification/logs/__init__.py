"""Flight logs. The content tells the format."""

from pathlib import Path

from codegen import limits
from codegen.errors import CodegenError
from trainer.identification.logs import betaflight, crazyflie, plain, px4
from trainer.identification.logs.log import Log
from trainer.identification.logs.table import Table


def read_log(path: Path) -> Log:
    try:
        limits.require(path.stat().st_size, limits.FILE_BYTES, "bytes")
        with path.open("rb") as stream:
            content = stream.read(limits.FILE_BYTES)
    except OSError as error:
        raise CodegenError(f"cannot read it: {error.strerror}") from None
    if content.startswith(px4.MAGIC):
        return px4.read(content)
    if content.startswith(crazyflie.MAGIC):
        return crazyflie.read(content)
    if content.startswith(betaflight.UNDECODED):
        raise CodegenError("this is a raw Blackbox log; give the CSV that blackbox_decode makes of it")
    if table := Table.find(content, betaflight.COLUMNS):
        return betaflight.read(table)
    if table := Table.find(content, plain.COLUMNS):
        return plain.read(table)
    raise CodegenError(
        "this is not an uncompressed PX4 ULog, Crazyflie uSD log or CSV from blackbox_decode, nor a CSV in"
        f" UTF-8 with the columns {', '.join(plain.COLUMNS)}"
    )
