from argparse import ArgumentParser
from enum import StrEnum


def add_json(command: ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="print one JSON object")


def values(choices: type[StrEnum]) -> list[str]:
    return [choice.value for choice in choices]
