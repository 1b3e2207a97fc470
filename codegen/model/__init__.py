"""The one description of a network. Every reader produces it and every writer takes it."""

from codegen.model.activations import Activation
from codegen.model.airframe import Airframe
from codegen.model.containers import MLP, MultiAgent, Sequential
from codegen.model.layers import (
    Activate,
    Clip,
    Dense,
    Layer,
    LayerNorm,
    Rescale,
    SampleAndSquash,
    Standardize,
    TD3Sampling,
)
from codegen.model.policy import Example, Policy
from codegen.model.recurrent import GRU, LSTM

__all__ = [
    "GRU",
    "LSTM",
    "MLP",
    "Activate",
    "Activation",
    "Airframe",
    "Clip",
    "Dense",
    "Example",
    "Layer",
    "LayerNorm",
    "MultiAgent",
    "Policy",
    "Rescale",
    "SampleAndSquash",
    "Sequential",
    "Standardize",
    "TD3Sampling",
]
