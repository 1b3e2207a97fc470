"""A normaliser in a file of its own: JSON, .npz, or Stable-Baselines3's VecNormalize pickle."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from codegen import limits
from codegen.errors import CodegenError, quoted
from codegen.formats import pickles
from codegen.formats.reading import ZIP_SIGNATURE, gunzipped, read_file, read_npz
from codegen.model import Standardize
from codegen.model.arrays import Floats, checked

_EPSILON = 1e-8  # as in Stable-Baselines3, Gymnasium and CleanRL
_KEYS = {
    "mean": "mean",
    "running_mean": "mean",
    "var": "var",
    "variance": "var",
    "running_var": "var",
    "running_variance": "var",
    "std": "std",
    "epsilon": "epsilon",
    "eps": "epsilon",
    "clip": "clip",
    "clip_obs": "clip",
    "count": "count",
}


class Normalizer(NamedTuple):
    standardize: Standardize
    clip: Floats  # bounds the normalised values on both sides


def read_normalizer(path: Path, size: int) -> Normalizer | None:
    """None if the file says that observations were left as they are."""
    content = gunzipped(read_file(path))
    limits.require(len(content), limits.NORMALIZER_BYTES, "bytes")
    if content.startswith(pickles.SIGNATURE):
        fields = _vec_normalize(content)
    else:
        fields = read_npz(content) if content.startswith(ZIP_SIGNATURE) else _json(content)
    return None if fields is None else _normalizer(_by_usual_names(fields), size)


def _vec_normalize(content: bytes) -> dict[str, Any] | None:
    wrapper = pickles.load(content)
    if not pickles.is_a(wrapper, "VecNormalize"):
        raise CodegenError("this pickle holds no VecNormalize; give the file that its save() wrote")
    if not wrapper.field("norm_obs"):
        return None
    fields = {name: pickles.array(wrapper.field(name)) for name in ("epsilon", "clip_obs")}
    statistics = wrapper.field("obs_rms")
    if pickles.is_a(statistics, "RunningMeanStd"):
        return fields | {name: pickles.array(statistics.field(name)) for name in ("mean", "var")}
    # Each key of a Dict has its own statistics or none, and lies where the space puts it.
    columns: list[Any] = []
    with pickles.damage_refused():
        for key, box in pickles.mapping(wrapper.field("observation_space").field("spaces")).items():
            size, own = pickles.array(box.field("low")).size, pickles.mapping(statistics).get(key)
            if own is None:
                columns.append(np.repeat([[0], [1], [np.inf]], size, axis=1))
            else:
                mean, var = (pickles.array(own.field(name)).ravel() for name in ("mean", "var"))
                columns.append([mean, np.sqrt(var + fields["epsilon"]), np.full(size, fields["clip_obs"])])
        return dict(zip(("mean", "std", "clip"), np.hstack(columns), strict=True))


def _json(content: bytes) -> dict[str, Any]:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(dict(pairs)) < len(pairs):
            raise CodegenError("a key is there twice")
        return dict(pairs)

    try:
        fields = json.loads(content, object_pairs_hook=unique, parse_int=float)
    except (ValueError, RecursionError) as error:
        raise CodegenError(f"this is not a VecNormalize pickle, an .npz or valid JSON ({error})") from None
    if not isinstance(fields, dict):
        raise CodegenError('the JSON must be one object, such as {"mean": [...], "var": [...]}')
    return fields


def _by_usual_names(fields: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := fields.keys() - _KEYS.keys():
        raise CodegenError(
            f"the key {quoted(min(unknown))} is unknown, and may change the actions;"
            " known ones are mean, var or std, epsilon, clip and count"
        )
    named = {_KEYS[key]: value for key, value in fields.items()}
    if len(named) < len(fields) or "mean" not in named or ("var" in named) == ("std" in named):
        raise CodegenError(f"it must hold one mean and one var or std, but holds [{', '.join(fields)}]")
    return {key: value for key, value in named.items() if value is not None or key not in ("epsilon", "clip")}


def _normalizer(fields: Mapping[str, Any], size: int) -> Normalizer:
    def numbers(name: str, count: int, default: float = math.nan) -> Floats:
        try:
            values = np.ravel(fields.get(name, default))
        except ValueError:
            raise CodegenError(f"{name} must be a flat list of numbers") from None
        if len(values) != count:
            raise CodegenError(f"{name} has {len(values)} values, but this policy needs {count}")
        result = checked(values, name, (count,), bounds=name == "clip").astype(np.float64)
        if name != "mean" and (result < 0).any():
            raise CodegenError(f"{name} must not be negative")
        return result

    mean = numbers("mean", size)
    if "var" in fields:
        spread = np.sqrt(numbers("var", size) + numbers("epsilon", 1, _EPSILON))
    else:
        spread = numbers("std", size) + numbers("epsilon", 1, 0)
    if spread.min() < 1e-30:
        raise CodegenError(f"input {spread.argmin()} has no spread; give the trainer's epsilon")
    is_shared = not isinstance(given := fields.get("clip"), np.ndarray) or given.size == 1
    if not (clip := numbers("clip", 1 if is_shared else size, math.inf)).all():
        raise CodegenError("a clip of 0 would hide every observation; leave it out")
    return Normalizer(Standardize(mean, 1 / spread), np.broadcast_to(clip, size))
