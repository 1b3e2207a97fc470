"""Checkpoint files. The content tells the format on the way in, and the suffix on the way out."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache, partial
from os import PathLike
from pathlib import Path

from numpy.typing import ArrayLike

from codegen.errors import CodegenError, at
from codegen.files import write_atomically
from codegen.formats import onnx, pickles, sb3, tflite, torch
from codegen.formats.processing import Processing
from codegen.formats.reading import ZIP_SIGNATURE, Zip, gunzipped, read_file
from codegen.formats.rltools import hdf5, header, tar
from codegen.formats.rltools.read_policy import read_policy
from codegen.formats.rltools.tree import Group
from codegen.formats.rltools.untyped import read_untyped, untyped_layers
from codegen.formats.rltools.write_policy import policy_tree
from codegen.formats.settling import Settler
from codegen.formats.source import Choices, Reader, Source
from codegen.formats.torch.archive import OLD_FORMAT
from codegen.model import Policy
from codegen.model.policy import require_policy
from codegen.options import Gates, chosen


def load(
    path: str | PathLike[str],
    *,
    example: str | PathLike[str] | None = None,
    gru: str | None = None,
    agents: int | None = None,
    td3_clamp: bool | None = None,
    output: str | None = None,
    activations: str | Sequence[str] | None = None,
    normalizer: str | PathLike[str] | None = None,
    action_clip: tuple[ArrayLike, ArrayLike] | None = None,
    action_scale: ArrayLike | None = None,
    action_offset: ArrayLike | None = None,
) -> Policy:
    """Reads a policy and replays its example.

    `example` is an .npz or a log's CSV: its observations give the input range, and its actions prove the
    reading. The next options, or those actions, settle what the file leaves open. The last four add what it
    left outside; `normalizer="none"` says that there was no normaliser.
    """
    names = activations if activations is None or isinstance(activations, str) else ",".join(activations)
    choices = Choices(None if gru is None else chosen(Gates, gru), agents, td3_clamp, output, names)
    processing = Processing(normalizer, action_clip, action_scale, action_offset)
    with at(path):
        stored = read_file(Path(path))
        read = lru_cache(1)(_reader(gunzipped(stored), Path(path).parent))
        if example is not None:
            return Settler(read, choices, processing).settled(example)
        source = read(choices)
        policy = processing.complete(source)
    if policy is source.policy and source.self_contained:
        object.__setattr__(policy, "file_sha256", hashlib.sha256(stored).hexdigest())
    return policy


def save(
    policy: Policy, path: str | PathLike[str], *, allow_unfinished: bool = False, allow_unflown: bool = False
) -> None:
    """Writes a checkpoint in RLtools' layout, as `.h5` or as the `.tar` that PX4 flies."""
    require_policy(policy)
    with at(path):
        match Path(path).suffix.lower():
            case ".h5" | ".hdf5":
                content = h5_bytes(policy)
            case ".tar":
                if not allow_unfinished:
                    policy.require_finished()
                if not allow_unflown:
                    policy.require_accepted()
                content = tar.write(policy)
            case _:
                raise CodegenError("the name must end in .h5 or .tar")
    write_atomically({Path(path): content})


def h5_bytes(policy: Policy) -> bytes:
    return hdf5.write(policy_tree(policy))


def _reader(content: bytes, folder: Path) -> Reader:
    if onnx.is_onnx(content):
        return partial(onnx.read, content, folder)
    if content.startswith(ZIP_SIGNATURE):
        names = Zip(content).names
        if any(name.endswith("/archive_format") for name in names):
            raise CodegenError(
                "this is a program of torch.export, which is not read;"
                " convert it with torch.onnx.export(torch.export.load(FILE), f='policy.onnx')"
            )
        is_torch = any(name.endswith("/data.pkl") for name in names)
        return torch.reader(content) if is_torch else partial(sb3.read, content)
    if content.startswith(torch.OLD_SIGNATURE):
        raise CodegenError(OLD_FORMAT)
    is_rltools = content.startswith(hdf5.SIGNATURE) or tar.is_tar(content) or header.is_header(content)
    if not is_rltools and (model := tflite.model_bytes(content)):
        return partial(tflite.read, model)
    return partial(_read_rltools, content)


def _read_rltools(content: bytes, choices: Choices) -> Source:
    if content.startswith(hdf5.SIGNATURE):
        with hdf5.opened(content) as root:
            if paths := untyped_layers(root):
                choices.allow("RLtools' HDF5 of 2023", "activations")
                return Source(read_untyped(root, paths, choices.activations), self_contained=False)
            if "actor" not in root.children and b"keras_version" in content:
                raise CodegenError(
                    "this is a Keras file, which is not read; give the bytes of"
                    " tf.lite.TFLiteConverter.from_keras_model(model).convert() as a file, or copy its"
                    " arrays, transposed, into a PyTorch nn.Sequential, and give its state dict with"
                    " `activations`"
                )
            return _typed(root, choices)
    if tar.is_tar(content):
        return _typed(tar.read(content), choices, may_hide_clamp=True)
    if header.is_header(content):
        return _typed(header.read(content), choices)
    if content.startswith(pickles.SIGNATURE):
        raise CodegenError(
            "this is a pickle. A VecNormalize goes after `normalizer`; save a network with torch.save"
        )
    raise CodegenError(
        "this is not an RLtools checkpoint (HDF5, tar or a checkpoint.h in UTF-8),"
        " nor an ONNX, PyTorch, TFLite or Stable-Baselines3 file"
    )


def _typed(root: Group, choices: Choices, *, may_hide_clamp: bool = False) -> Source:
    choices.allow("this RLtools checkpoint", "gru", "agents", "td3_clamp")
    return Source(read_policy(root, choices, may_hide_clamp=may_hide_clamp))
