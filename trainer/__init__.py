"""A small NumPy trainer whose checkpoints codegen exports."""

from trainer.identification import identify
from trainer.runs.sweeps import sweep
from trainer.runs.training import train
from trainer.settings import Settings

__all__ = ["Settings", "identify", "sweep", "train"]
