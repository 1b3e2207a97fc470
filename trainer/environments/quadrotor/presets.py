"""Settings that train a quadrotor well."""

from collections.abc import Mapping
from typing import Any

from codegen.model.airframe import USUAL_LATENCY
from codegen.model.terms import ErrorLimits
from codegen.options import RAPTOR_OBSERVATION
from trainer.environments.quadrotor.differentiable.observation_gradient import without_gradient
from trainer.environments.quadrotor.sensors import observed_terms
from trainer.settings import SETTINGS, Settings

BPTT_LIMITS = ErrorLimits(position=1.0, velocity=3.0, yaw=1.0)

_BPTT = {
    "algorithm": "bptt",
    "network": "gru",
    "hidden": (32, 24),
    "observation": f"{RAPTOR_OBSERVATION}.TargetAcceleration",
    "steps": 2_500_000,
    "environments": 64,
    "step_limit": 400,
    "learning_rate": 0.016,
    "horizon": 80,
    "momentum": 0.8,
    "discount": 0.996,
    "gradient_norm": 0.15,
    "trim": False,
}
_BPTT_RAPTOR = {"observation": RAPTOR_OBSERVATION, "steps": 3_200_000, "learning_rate": 0.02}
_BPTT_MIXED = {"steps": 2_100_000}  # a mixer makes each step dearer
_BPTT_FAMILY = {"network": "raptor", "steps": 7_000_000, "environments": 80, "learning_rate": 0.016}
_MLP = {
    "steps": 2_600_000,
    "environments": 512,
    "step_limit": 250,  # shorter than a judged episode, for more of the hard starts
    "hidden": (128,),  # with half as many, one seed in six recovers badly from large tilts
    "critic_hidden": (128, 32),
    "learning_rate": 0.01,
    "momentum": 0.8,
    "batch": 512,
    "discount": 0.985,
    "initial_std": 1.0,
    "final_std": 0.08,
    "persistence": 0.0,
    "rollout_steps": 16,
    "epochs": 1,
    "critic_epochs": 0,
    "least_squares": False,
    "reward_unit": "step",
    "gae_lambda": 0.95,
    "advantage_memory": 1,
    "clip": 0.3,
    "entropy": 0.0,
    "gradient_norm": 1.0,
    "smoothness": 0.16,
    "huber": 0.015,  # or the rare failures would take all of the critic's attention
}
_RECURRENT = {"steps": 3_000_000, "environments": 256, "hidden": (32,), "rollout_steps": 32, "batch": 1024}
# Strong motors reach the speed limit sooner, so their starts need more practice.
_STRONG = {"steps": 2_800_000, "step_limit": 160, "reward_velocity": 0.3, "smoothness": 0.19}
# Weak ones swing past that limit as they right themselves, which the shortened velocity hides.
_WEAK = {"steps": 3_000_000, "step_limit": 200, "hidden": (192,), "reward_velocity": 0.25, "reward_tilt": 0.6}
_TRACKING = {"reward_position": 2.0, "reward_alive": 3.0, "reward_tilt": 0.0, "steps": 4_000_000}
_DISTILLED = {
    "algorithm": "distill",
    "network": "raptor",
    "steps": 18_000_000,
    "teacher_share": 0.4,
    "critic_hidden": (192, 48),
    "learning_rate": 0.008,
    "batch": 1024,
    "initial_std": 0.6,
}
# On a GPU, a step of thousands of aircraft takes as long as a step of one.
_GPU_ENVIRONMENTS, _GPU_STEPS_FACTOR = 8192, 10
_SAC = {
    "steps": 2_000_000,
    "environments": 256,
    "hidden": (64,),
    "critic_hidden": (128, 32),
    "learning_rate": 0.008,
    "momentum": 0.8,
    "initial_std": 0.7,
    "gradient_norm": 1.0,
    "updates": 2,
    "target_rate": 0.1,
    "discount": 0.985,
    "step_limit": 300,
    "random_steps": 4096,
}


def presets(chosen: Mapping[str, Any], *, built_in: bool) -> dict[str, Any]:
    aircraft, algorithm = chosen.get("aircraft"), chosen.get("algorithm")
    latency = aircraft.airframe.latency if aircraft else USUAL_LATENCY
    if algorithm == "bptt" or (algorithm is None and built_in and _suits_bptt(chosen)):
        return _bptt_presets(chosen) | {"delay": round(latency + 0.01, 6)}
    return (_SAC if algorithm == "sac" else _ppo_presets(chosen)) | {"delay": round(latency + 0.005, 6)}


def _suits_bptt(chosen: Mapping[str, Any]) -> bool:
    """Whether nothing was asked for that only learning from rewards can give."""
    scopes = {SETTINGS[name].metadata["scope"] for name in chosen if name in SETTINGS}
    return not (
        scopes & {"actor-critic", "ppo", "sac", "distill"}
        or any(name.startswith("reward_") for name in chosen)
        or chosen.get("network") == "mlp"
        or chosen.get("device", "cpu") != "cpu"
        or without_gradient(observed_terms(chosen.get("observation", Settings.observation)))
    )


def _bptt_presets(chosen: Mapping[str, Any]) -> dict[str, Any]:
    aircraft = chosen.get("aircraft")
    family = _BPTT_FAMILY if aircraft and aircraft.family else {}
    raptor = _BPTT_RAPTOR if chosen.get("network", family.get("network")) == "raptor" else {}
    mixed = _BPTT_MIXED if str(chosen.get("action")).startswith("thrust_") else {}
    result: dict[str, Any] = _BPTT | raptor | family | mixed
    # These are for the usual rate, and a faster policy must look as far ahead in seconds.
    pace = max(chosen.get("control_hz", Settings.control_hz) / Settings.control_hz, 1)
    result |= {name: round(pace * result[name]) for name in ("steps", "horizon", "step_limit")}
    # More environments make each update surer, and it takes as many updates.
    result["steps"] = _grown_with_environments("steps", result, chosen)
    return result | {"discount": result["discount"] ** (1 / pace)}


def _ppo_presets(chosen: Mapping[str, Any]) -> dict[str, Any]:
    aircraft = chosen.get("aircraft")
    result: dict[str, Any] = _MLP | (_TRACKING if chosen.get("task") == "track" else {})
    if chosen.get("algorithm", "distill" if aircraft and aircraft.family else "ppo") == "distill":
        result |= _DISTILLED
    elif chosen.get("network", "mlp") != "mlp" or chosen.get("recurrent"):
        result |= _RECURRENT
    elif chosen.get("task") != "track":
        result |= _STRONG if aircraft and aircraft.airframe.thrust_to_weight > 2 else _WEAK
    wide: dict[str, int] = {}
    if chosen.get("device") == "cuda" and not chosen.keys() & {"environments", "steps"}:
        wide = {"environments": _GPU_ENVIRONMENTS, "steps": _GPU_STEPS_FACTOR * result["steps"]}
    # More environments make larger minibatches, and not more of them.
    return result | wide | {"batch": _grown_with_environments("batch", result, wide or chosen)}


def _grown_with_environments(name: str, preset: Mapping[str, Any], chosen: Mapping[str, Any]) -> int:
    """In proportion to the chosen environments, but never under the preset's own."""
    usual: int = preset[name]
    grown: int = usual * chosen.get("environments", 0) // preset["environments"]
    return max(grown, usual)
