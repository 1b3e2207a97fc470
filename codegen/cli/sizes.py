"""Rows about the lowered code and its target."""

from codegen.cli.reports import Row
from codegen.lowering import Lowered
from codegen.targets import Target


def size_rows(lowered: Lowered) -> list[Row]:
    program = lowered.program
    kernels = f"{program.weight_bits}-bit integer" if program.uses_integers else "float"
    reason = ""
    if lowered.fell_back:
        reason = (
            f"{' with 64-bit sums' * program.uses_integers}; the faster ones lose accuracy on these weights"
        )
    flash = f"about {program.flash_bytes:,} bytes, of which " if program.tuned else ""
    allowed = f"{lowered.tolerance.error:g} is allowed{', relative above 1' * lowered.tolerance.is_relative}"
    return [
        ("Kernels", f"{kernels}{reason}"),
        ("Error", f"{lowered.error:.1e} at most against the float64 reference; {allowed}"),
        ("Flash", f"{flash}{program.constant_bytes:,} bytes of weights and tables"),
        ("RAM", f"{program.ram_bytes:,} bytes"),
    ]


def target_row(target: Target) -> Row:
    return "Target", f"{target.name}, {'emulated' if target.core else 'run natively'}"
