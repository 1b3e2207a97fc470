"""Stable-Baselines3's zip, as `predict(deterministic=True)` runs it."""

from codegen.errors import CodegenError, at, quoted
from codegen.formats.fusion import fused_policy
from codegen.formats.reading import Zip
from codegen.formats.sb3.actors import ON_POLICY, actor_layers
from codegen.formats.sb3.settings import Settings
from codegen.formats.sb3.state_dict import read_state_dict
from codegen.formats.source import Choices, Source

_VERSION_FILE, _KNOWN_MAJORS = "_stable_baselines3_version", ("0", "1", "2")


def read(content: bytes, choices: Choices) -> Source:
    choices.allow("a Stable-Baselines3 zip")
    archive = Zip(content)
    if "data" not in archive.names:
        if any(name.endswith("/data.pkl") for name in archive.names):
            raise CodegenError(
                "this is a PyTorch checkpoint, which does not say what its layers do; export it to ONNX"
            )
        raise CodegenError("this zip is not a Stable-Baselines3 model; give the file that model.save() wrote")
    _check_version(archive)
    settings = Settings(archive.read("data"))
    low, high = settings.action_box()
    inputs, kind = settings.observation_size(), settings.policy_class()
    with at("policy.pth"):
        policy = fused_policy(
            actor_layers(kind, settings, read_state_dict(archive.read("policy.pth")), low, high)
        )
    if policy.input_size != inputs:
        raise CodegenError(f"the observation has {inputs} values, but the network takes {policy.input_size}")
    if kind not in ON_POLICY or "_last_original_obs" not in settings.data:
        return Source(policy, "this kind of model does not record whether it was trained with VecNormalize")
    if settings.data["_last_original_obs"] is not None:
        return Source(policy, "it was trained with VecNormalize, whose statistics are in a file of their own")
    return Source(policy)


def _check_version(archive: Zip) -> None:
    """The zip holds no example, so nothing else would notice that a later `predict` does other maths."""
    if _VERSION_FILE not in archive.names:
        return  # a zip that was packed again may have lost it
    version = archive.read(_VERSION_FILE).decode(errors="replace").strip()
    if version.partition(".")[0] not in _KNOWN_MAJORS:
        raise CodegenError(
            f"Stable-Baselines3 {quoted(version)} wrote it, and only versions up to 2 are known;"
            " export the model to ONNX instead"
        )
