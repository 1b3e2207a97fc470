"""The one description of a network. Every reader produces it and every writer takes it."""

from codegen.model.activations import Activation
from codegen.model.airframe import Airframe
from codegen.model.containers import MLP, MultiAgent, Sequential
from codegen.model.layers import GRU, Clip, Dense, Layer, Rescale, SampleAndSquash, Standardize, TD3Sampling
from codegen.model.policy import Example, Policy

__all__ = [
    "GRU",
    "MLP",
    "Activation",
    "Airframe",
    "Clip",
    "Dense",
    "Example",
    "Layer",
    "MultiAgent",
    "Policy",
    "Rescale",
    "SampleAndSquash",
    "Sequential",
    "Standardize",
    "TD3Sampling",
]
