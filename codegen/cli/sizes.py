"""Rows about the lowered code and its target."""

from codegen.cli.reports import Row
from codegen.lowering import Lowered
from codegen.targets import Target


def size_rows(lowered: Lowered) -> list[Row]:
    program = lowered.program
    kernels = "32-bit integer" if program.uses_integers else "float"
    reason = ", because the faster ones lose accuracy on these weights" if lowered.fell_back else ""
    flash = f"about {program.flash_bytes:,} bytes, of which " if program.tuned else ""
    return [
        ("Kernels", f"{kernels}{reason}; largest error {lowered.error:.1e} against the float64 reference"),
        ("Flash", f"{flash}{program.constant_bytes:,} bytes of weights and tables"),
        ("RAM", f"{program.ram_bytes:,} bytes"),
    ]


def target_row(target: Target) -> Row:
    return "Target", f"{target.name}, {'emulated' if target.core else 'run natively'}"
