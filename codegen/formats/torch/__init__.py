"""PyTorch's files, read without PyTorch: TorchScript, and the bare weights of a training checkpoint."""

from functools import partial

import numpy as np

from codegen.errors import CodegenError, at
from codegen.formats.activations import activated
from codegen.formats.fusion import fused_policy
from codegen.formats.source import Choices, Reader, Source, exported
from codegen.formats.torch.archive import QUANTISED, TO_ONNX, Archive, StateDict
from codegen.formats.torch.candidates import chosen_actor
from codegen.formats.torch.layouts import LAYOUTS, Actor, chains
from codegen.formats.torch.script import read_script
from codegen.formats.torch.weights import Weights

OLD_SIGNATURE = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"


def reader(content: bytes) -> Reader:
    archive = Archive(content)
    if archive.has("constants.pkl"):
        return partial(_read_script, archive)
    return partial(_read_weights, StateDict(archive))


def _read_script(archive: Archive, choices: Choices) -> Source:
    choices.allow("TorchScript", "output")
    with np.errstate(all="ignore"):
        return exported(read_script(archive, choices.output, choices.inputs))


def _read_weights(tensors: StateDict, choices: Choices) -> Source:
    choices.allow("a PyTorch checkpoint", "activations", "output")
    if any("._packed_params." in name for name in tensors.names):
        raise CodegenError(QUANTISED)
    with np.errstate(all="ignore"):  # a layer refuses whatever is not finite, by name
        actor = _actor(tensors, choices)
        if not chains(actor.parts):
            raise CodegenError(f"the sizes of its layers do not show how they are joined; {TO_ONNX}")
        policy = fused_policy(activated(actor.parts, choices.activations))
    return Source(policy, actor.lost_normaliser, self_contained=False)


def _actor(tensors: StateDict, choices: Choices) -> Actor:
    if choices.output in (None, "all", "means"):
        has_logits = (choices.activations or "").strip().lower().endswith(("argmax", "softmax"))
        for library, layout in LAYOUTS.items():
            with at(f"read as a checkpoint of {library}"):
                if actor := layout(Weights(tensors), "all" if has_logits else choices.output):
                    return actor
    return chosen_actor(tensors, choices.output)
