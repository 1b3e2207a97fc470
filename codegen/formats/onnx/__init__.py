"""ONNX models.

`trace` runs the graph once, through the tracer. `rollouts` gives the actions of ONNX's own evaluator, which
the traced policy must reproduce.
"""

from pathlib import Path

from codegen.extras import require_extra
from codegen.formats.source import Choices, Source

_FIELD_TAGS = b"\x12\x1a\x22\x28\x32\x3a\x42"


def is_onnx(content: bytes) -> bool:
    """ONNX has no signature, but its first field is a small version number, and a known field follows."""
    return len(content) > 2 and content[0] == 8 and content[1] < 128 and content[2] in _FIELD_TAGS


def read(content: bytes, folder: Path, choices: Choices) -> Source:
    choices.allow("an ONNX model", "output")
    require_extra("onnx", "reading ONNX", "onnx")
    from codegen.formats.onnx.reader import read_model

    return read_model(content, folder, choices.output)
