"""Float TensorFlow Lite models, as a file or as the C array that firmware compiles in."""

import re

from codegen.errors import CodegenError
from codegen.extras import require_extra
from codegen.formats.source import Choices, Source

_IDENTIFIER = b"TFL3"
_COMMENT = re.compile(rb"//[^\r\n]*+|/\*(?:[^*]++|\*(?!/))*+(?:\*/)?")
_ARRAY = re.compile(
    rb"""\{( (?:\s*+\w++\s*+,){4}
    \s*+(?:0x54|84)\s*+, \s*+(?:0x46|70)\s*+, \s*+(?:0x4c|76)\s*+, \s*+(?:0x33|51)\s*+,  # the identifier
    [^{}]*+ )(\})?""",
    re.IGNORECASE | re.VERBOSE,
)


def model_bytes(content: bytes) -> bytes | None:
    """The model, if this is one or holds one as text."""
    if content[4:8] == _IDENTIFIER:
        return content
    if b"\0" in content[:1024] or not (arrays := _ARRAY.findall(_COMMENT.sub(b" ", content))):
        return None
    if len(arrays) > 1:
        raise CodegenError(f"it holds {len(arrays)} TFLite models; keep one in a file")
    numbers, end = arrays[0]
    if not end:
        raise CodegenError("its array is cut short; copy the file again")
    try:
        return bytes(int(number, 0) for number in numbers.strip().removesuffix(b",").split(b","))
    except ValueError:
        raise CodegenError("its array holds something that is not a byte") from None


def read(content: bytes, choices: Choices) -> Source:
    choices.allow("a TFLite model", "output")
    require_extra("tflite", "reading TFLite", "tflite")
    from codegen.formats.tflite.reader import read_model

    return read_model(content, choices.output)
