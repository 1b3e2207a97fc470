"""The one description of a network. Every reader produces it and every writer takes it."""

from codegen.model.activations import Activation
from codegen.model.airframe import Airframe
from codegen.model.containers import MLP, MultiAgent, Sequential
from codegen.model.graph import Graph, GraphBuilder, Node, State, Value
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
from codegen.model.vectors import Argmax, Combine, L2Norm, Select, Softmax
from codegen.model.windows import Convolution, Pool, Window

__all__ = [
    "GRU",
    "LSTM",
    "MLP",
    "Activate",
    "Activation",
    "Airframe",
    "Argmax",
    "Clip",
    "Combine",
    "Convolution",
    "Dense",
    "Example",
    "Graph",
    "GraphBuilder",
    "L2Norm",
    "Layer",
    "LayerNorm",
    "MultiAgent",
    "Node",
    "Policy",
    "Pool",
    "Rescale",
    "SampleAndSquash",
    "Select",
    "Sequential",
    "Softmax",
    "Standardize",
    "State",
    "TD3Sampling",
    "Value",
    "Window",
]
