"""Trainable networks. They are described by codegen's layers, and freeze back into them."""

from trainer.nn.initial import dense, gru, mlp, standardize
from trainer.nn.network import Network

__all__ = ["Network", "dense", "gru", "mlp", "standardize"]
