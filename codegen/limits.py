"""How large an input may be. Each limit lies far above what a microcontroller can hold."""

from codegen.errors import CodegenError

FILE_BYTES = 512 * 2**20
FILE_ENTRIES = 10_000
FILE_VALUES = 32_000_000
NORMALIZER_BYTES = 16 * 2**20
PICKLE_OPERATIONS = 1_000_000
SCRIPT_BYTES = 2 * 2**20
SCRIPT_STEPS = 1_000_000
GRAPH_VALUES = 256_000_000
BATCH = 65_536
NAME_LENGTH = 1_000
NESTING = 32
LAYERS = 128
WIDTH = 16_384
PARAMETERS = 16_000_000
EXAMPLE_STEPS = 100_000
EXAMPLE_ACTIVATIONS = 64_000_000
LOG_VALUES = 64_000_000
LOG_SECONDS = 7_200


def require(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise CodegenError(f"{count:,} {what} is over the limit of {limit:,}")
