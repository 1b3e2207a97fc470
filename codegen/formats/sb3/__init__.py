"""Stable-Baselines3's zip, as `predict(deterministic=True)` runs it."""

from codegen.errors import CodegenError, at, quoted
from codegen.formats.fusion import fused_policy
from codegen.formats.reading import Zip
from codegen.formats.sb3.actors import ON_POLICY, actor_layers
from codegen.formats.sb3.settings import Settings
from codegen.formats.source import Choices, Source
from codegen.formats.torch.archive import Archive, StateDict
from codegen.formats.torch.weights import Weights

_VERSION_FILE, _KNOWN_MAJORS = "_stable_baselines3_version", ("0", "1", "2")


def read(content: bytes, choices: Choices) -> Source:
    choices.allow("a Stable-Baselines3 zip")
    archive = Zip(content)
    if {"data", "parameters"} <= set(archive.names):
        raise CodegenError(
            "this is a model of Stable-Baselines 2, on TensorFlow, which is not read; copy the arrays of its"
            " 'parameters', transposed, into a PyTorch nn.Sequential, and give its state dict with"
            " `activations`"
        )
    if "data" not in archive.names:
        raise CodegenError("this zip is neither a PyTorch file nor a model that Stable-Baselines3 saved")
    settings = Settings(archive.read("data"))
    _check_version(archive, settings)
    inputs, kind = sum(settings.observation_sizes().values()), settings.policy_class()
    with at("policy.pth"):
        weights = Weights(StateDict(Archive(archive.read("policy.pth")), any_class=False))
        policy = fused_policy(actor_layers(kind, settings, weights))
    if policy.input_size != inputs:
        raise CodegenError(f"the observation has {inputs} values, but the network takes {policy.input_size}")
    if kind in ON_POLICY and settings.data.get("_last_original_obs") is not None:
        return Source(policy, "it was trained with VecNormalize, whose statistics are in a file of their own")
    # Only a model that was saved straight after training holds a last observation.
    if kind in ON_POLICY and "_last_original_obs" in settings.data and settings.data.get("_last_obs"):
        return Source(policy)
    return Source(policy, "this model does not record whether it was trained with VecNormalize")


def _check_version(archive: Zip, settings: Settings) -> None:
    """The zip holds no example, so nothing else would notice that a later `predict` does other maths."""
    if _VERSION_FILE not in archive.names:
        return  # a zip that was packed again may have lost it
    version = archive.read(_VERSION_FILE).decode(errors="replace").strip()
    if version.partition(".")[0] not in _KNOWN_MAJORS:
        raise CodegenError(
            f"Stable-Baselines3 {quoted(version)} wrote it, and only versions up to 2 are known;"
            f" {settings.to_onnx()}"
        )
