"""Checkpoint files. The content tells the format on the way in, and the suffix on the way out."""

import hashlib
from os import PathLike
from pathlib import Path

from numpy.typing import ArrayLike

from codegen.errors import CodegenError, at
from codegen.files import write_atomically
from codegen.formats import onnx, pickles, sb3
from codegen.formats.additions import Additions, Source
from codegen.formats.reading import ZIP_SIGNATURE, gunzipped, read_file
from codegen.formats.rltools import hdf5, header, tar
from codegen.formats.rltools.read_policy import Choices, read_policy
from codegen.formats.rltools.write_policy import policy_tree
from codegen.model import Policy
from codegen.model.policy import require_policy
from codegen.options import Gates, chosen


def load(
    path: str | PathLike[str],
    *,
    gru: str | None = None,
    agents: int | None = None,
    td3_clamp: bool | None = None,
    output: str | None = None,
    normalizer: str | PathLike[str] | None = None,
    action_clip: tuple[ArrayLike, ArrayLike] | None = None,
    action_scale: ArrayLike | None = None,
    action_offset: ArrayLike | None = None,
) -> Policy:
    """Reads a policy and replays its example.

    The first options settle what the file leaves open. The last four add what it left outside;
    `normalizer="none"` says that there was no normaliser.
    """
    choices = Choices(None if gru is None else chosen(Gates, gru), agents, td3_clamp)
    additions = Additions(normalizer, action_clip, action_scale, action_offset)
    with at(path):
        stored = read_file(Path(path))
        source = _read(gunzipped(stored), Path(path).parent, choices, output)
        policy = additions.complete(source)
    if policy is source.policy and source.self_contained:
        object.__setattr__(policy, "file_sha256", hashlib.sha256(stored).hexdigest())
    return policy


def save(policy: Policy, path: str | PathLike[str], *, allow_unfinished: bool = False) -> None:
    """Writes a checkpoint in RLtools' layout, as `.h5` or as the `.tar` that PX4 flies."""
    require_policy(policy)
    with at(path):
        match Path(path).suffix.lower():
            case ".h5" | ".hdf5":
                content = h5_bytes(policy)
            case ".tar":
                if not allow_unfinished:
                    policy.require_finished()
                content = tar.write(policy)
            case _:
                raise CodegenError("the name must end in .h5 or .tar")
    write_atomically({Path(path): content})


def h5_bytes(policy: Policy) -> bytes:
    return hdf5.write(policy_tree(policy))


def _read(content: bytes, folder: Path, choices: Choices, output: str | None) -> Source:
    is_onnx, is_zip = onnx.is_onnx(content), content.startswith(ZIP_SIGNATURE)
    if (is_onnx or is_zip) and choices != Choices():
        raise CodegenError("`gru`, `agents` and `td3_clamp` are for RLtools' files; leave them out")
    if is_onnx:
        return onnx.read(content, folder, output)
    if output is not None:
        raise CodegenError("`output` picks an output of an ONNX graph, and this is none; the folder is `out`")
    return sb3.read(content) if is_zip else Source(_read_rltools(content, choices))


def _read_rltools(content: bytes, choices: Choices) -> Policy:
    if content.startswith(hdf5.SIGNATURE):
        with hdf5.opened(content) as root:
            return read_policy(root, choices)
    if tar.is_tar(content):
        return read_policy(tar.read(content), choices, may_hide_clamp=True)
    if header.is_header(content):
        return read_policy(header.read(content), choices)
    if content.startswith(pickles.SIGNATURE):
        raise CodegenError(
            "this is a pickle. A VecNormalize goes after `normalizer`; a network must be exported to ONNX"
        )
    raise CodegenError(
        "this is not an RLtools checkpoint (HDF5, tar or a checkpoint.h in UTF-8),"
        " not ONNX and not a Stable-Baselines3 zip"
    )
