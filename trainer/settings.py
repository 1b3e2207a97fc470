"""Every setting of a run."""

import math
from dataclasses import Field, dataclass, field, fields
from pathlib import Path
from typing import Any

from codegen.errors import CodegenError, at, quoted
from codegen.options import RAPTOR_OBSERVATION
from codegen.tables import checked_value, parse_toml, read_text, require_known

# The groups of settings that each algorithm reads.
ALGORITHMS = {
    "bptt": ("learning", "bptt"),
    "ppo": ("learning", "actor-critic", "ppo"),
    "sac": ("learning", "actor-critic", "sac"),
    "distill": ("learning", "actor-critic", "ppo", "distill"),
}


def _setting(
    scope: str, default: Any, purpose: str, low: float = 0, high: float = math.inf, *, choices: str = ""
) -> Any:
    metadata = {"scope": scope, "purpose": purpose, "range": (low, high), "choices": choices.split()}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Settings:
    """These defaults suit an unknown task. Each built-in environment has presets that replace some."""

    algorithm: str = _setting("run", "ppo", "the learning algorithm", choices=" ".join(ALGORITHMS))
    seed: int = _setting("run", 0, "the same seed repeats a run exactly", 0, 2**63 - 1)
    steps: int = _setting("run", 500_000, "environment steps in all", 1)
    environments: int = _setting("run", 16, "how many run side by side", 1, 2**20)
    step_limit: int = _setting("run", 0, "steps in an episode; 0 takes the environment's own", 0, 2**24)
    device: str = _setting("run", "cpu", "where the arrays live", choices="cpu cuda")

    network: str = _setting("network", "mlp", "the actor; raptor is PX4's shape", choices="mlp gru raptor")
    hidden: tuple[int, ...] = _setting("network", (64, 64), "the widths of a new mlp or gru actor", 1, 4096)
    activation: str = _setting("network", "relu", "of the hidden layers: relu, tanh, elu, silu, ...")
    symmetry: bool = _setting("network", True, "tie weights by the environment's mirror symmetries")
    trim: bool = _setting("network", True, "shift the saved actor's output to hold the known equilibrium")

    learning_rate: float = _setting("learning", 2.5e-3, "Adam's step, which falls linearly to 0")
    actor_rate: float = _setting("learning", 1.0, "the actor's share of that step")
    momentum: float = _setting("learning", 0.8, "Adam's beta 1", 0, 0.999)
    weight_decay: float = _setting("learning", 0.0, "decoupled, as in AdamW")
    gradient_norm: float = _setting("learning", 100.0, "each network's gradient is clipped to this", 1e-9)
    discount: float = _setting("learning", 0.997, "gamma", 0, 0.99999)

    batch: int = _setting("actor-critic", 256, "samples in one gradient step", 2)
    initial_std: float = _setting("actor-critic", 1.0, "exploration, where actions span -1 to 1", 1e-6, 10)
    stride: int = _setting("actor-critic", 1, "steps that share their noise and count as one", 1, 64)
    critic_hidden: tuple[int, ...] = _setting("actor-critic", (64, 64), "the critic's hidden widths", 1, 4096)
    whitening: bool = _setting("actor-critic", True, "step the critic as if its inputs were uncorrelated")

    horizon: int = _setting("bptt", 96, "steps that a gradient is carried back through", 2, 4096)

    rollout_steps: int = _setting("ppo", 64, "steps of each environment between updates", 1, 2**16)
    epochs: int = _setting("ppo", 4, "the actor's passes over each rollout", 1, 1000)
    critic_epochs: int = _setting("ppo", 4, "the critic's, before those; 0 takes them together", 0, 1000)
    least_squares: bool = _setting("ppo", True, "first solve for the critic's last layer")
    critic_delay: int = _setting("ppo", 10, "rollouts in which only that solving trains the critic", 0, 10)
    reward_unit: str = _setting(
        "ppo", "rollout", "whose mean reward is scaled to about 1", choices="step rollout"
    )
    gae_lambda: float = _setting("ppo", 0.97, "of the advantage estimate", 0, 1)
    advantage_memory: int = _setting("ppo", 20, "rollouts over which its usual size is taken", 1)
    clip: float = _setting("ppo", 0.3, "of the probability ratio")
    learn_std: bool = _setting("ppo", True, "learn how much to explore")
    entropy: float = _setting("ppo", 0.002, "the weight of the entropy bonus in that learning")
    final_std: float = _setting("ppo", 0.0, "exploration is pressed down to this by the end, unless it is 0")
    persistence: float = _setting(
        "ppo", 0.95, "early exploration's largest correlation over a step", 0, 0.999
    )
    saturation: float = _setting("ppo", 0.02, "the cost of a mean action that lies past its bound")
    smoothness: float = _setting("ppo", 0.0, "the cost of a change of the mean action from step to step")
    huber: float = _setting("ppo", 1.0, "the critic's loss is linear past this; values are about 1", 1e-9)
    critic_warmup: int = _setting("ppo", 0, "rollouts that train the critic alone")
    recurrent_critic: bool = _setting("ppo", False, "give the critic a GRU")
    quadratic_critic: bool = _setting("ppo", False, "give it the inputs' products instead of hidden layers")
    truncate_rollouts: bool = _setting("ppo", False, "end every episode where its rollout ends")

    replay_size: int = _setting("sac", 300_000, "transitions kept", 1, 10**8)
    random_steps: int = _setting("sac", 1024, "steps of uniform actions before learning starts")
    updates: int = _setting("sac", 4, "batches to learn from after each step of all environments", 1, 10_000)
    repeats: int = _setting("sac", 1, "the critics' gradient steps on each batch", 1, 100)
    actor_interval: int = _setting("sac", 1, "batches for each of the actor's gradient steps", 1, 100)
    lookahead: int = _setting("sac", 1, "steps of rewards before the critics' estimate takes over", 1, 64)
    critics: int = _setting("sac", 2, "the lowest of their estimates counts", 1, 8)
    target_rate: float = _setting("sac", 0.02, "how fast the target critics follow", 0, 1)
    temperature: float = _setting("sac", 0.1, "the first weight of entropy, against a usual reward", 1e-9)

    teacher_share: float = _setting("distill", 0.5, "of the steps; they go to PPO on the teacher", 0.01, 0.99)
    teacher_hidden: tuple[int, ...] = _setting("distill", (128, 32), "the teacher's hidden widths", 1, 4096)

    task: str = _setting("quadrotor", "hover", "a fixed or a moving target", choices="hover track")
    observation: str = _setting("quadrotor", RAPTOR_OBSERVATION, "RLtools' observation string")
    action: str = _setting("quadrotor", "rotor_speeds", "or rotor_thrusts, thrust_moments or thrust_rates")
    clip_errors: bool = _setting("quadrotor", True, "shorten long errors, as the flight layer does")
    action_history: int = _setting("quadrotor", -1, "past actions seen; -1 follows the string", -1, 64)
    control_hz: float = _setting("quadrotor", 100.0, "the policy's rate", 20, 1000)
    noise: float = _setting("quadrotor", 1.0, "sensor noise, in multiples of the standard", 0, 100)
    delay: float = _setting("quadrotor", 0.015, "the longest delay of an action, in seconds", 0, 0.2)
    randomisation: float = _setting("quadrotor", 1.0, "multiplies the airframe's uncertainties", 0, 10)
    reward_alive: float = _setting("quadrotor", 2.0, "earned by each step that does not fail")
    reward_position: float = _setting("quadrotor", 1.1, "the cost of a metre of error")
    reward_velocity: float = _setting("quadrotor", 0.15, "the cost of 1 m/s of error")
    reward_tilt: float = _setting("quadrotor", 0.3, "the cost of the sine of half the tilt")
    reward_yaw: float = _setting("quadrotor", 0.6, "the cost of the sine of half the yaw error")
    reward_rates: float = _setting("quadrotor", 0.03, "the cost of 1 rad/s")
    reward_jitter: float = _setting("quadrotor", 0.0, "the cost of a unit change of the action")

    def __post_init__(self) -> None:
        for setting in fields(self):
            if (value := getattr(self, setting.name)) is not setting.default:
                object.__setattr__(self, setting.name, checked(setting.name, value))


SETTINGS: dict[str, Field[Any]] = {setting.name: setting for setting in fields(Settings)}


def checked(name: str, value: object) -> Any:
    """The value in the setting's own type."""
    require_known(name, SETTINGS, "setting", "`codegen train --help` lists them")
    setting = SETTINGS[name]
    if not isinstance(setting.default, tuple):
        return checked_value(name, value, type(setting.default), setting.metadata)
    if not isinstance(value, list | tuple) or not 1 <= len(value) <= 16:
        raise CodegenError(f"{name} must be a list of 1 to 16 widths, such as [32, 32]")
    return tuple(checked_value(name, width, int, setting.metadata) for width in value)


def read_settings(path: Path) -> dict[str, Any]:
    with at(path):
        table = parse_toml(read_text(path))
        for name, value in table.items():
            if isinstance(value, dict):
                raise CodegenError(f"settings stand in no table; leave out the heading {quoted(name)}")
            if name in ("airframe", "init", "out", "seeds"):
                raise CodegenError(f"{name} is no setting; give it to the command as --{name}")
        return {name: checked(name, value) for name, value in table.items()}
