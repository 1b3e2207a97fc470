"""Saves small TorchScript modules and training checkpoints, with the actions that their own code gives.

Needs torch 2.13, rsl-rl-lib, rl-games and skrl. Usage: python tests/data/imported/make_torch.py
"""

import argparse
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import torch
from rl_games.algos_torch.model_builder import ModelBuilder
from rsl_rl.models import MLPModel, RNNModel
from skrl.resources.preprocessors.torch import RunningStandardScaler
from skrl.utils.model_instantiators.torch import gaussian_model
from tensordict import TensorDict
from torch import nn
from torch.nn import functional

FOLDER = Path(__file__).parent / "torch"


class Cells(nn.Module):
    """One state is assigned, one is copied, and the last two observations are kept in a buffer."""

    def __init__(self):
        super().__init__()
        self.gru, self.lstm, self.head = nn.GRUCell(12, 5), nn.LSTMCell(5, 4), nn.Linear(4, 3)
        for name, size in {"first": 5, "hidden": 4, "cell": 4, "history": 12}.items():
            self.register_buffer(name, torch.randn(1, size))

    def forward(self, x):
        self.history[:] = torch.cat([self.history[:, 6:], x], dim=1)
        self.first = self.gru(self.history, self.first)
        hidden, cell = self.lstm(self.first, (self.hidden, self.cell))
        self.hidden.copy_(hidden)
        self.cell.copy_(cell)
        return self.head(hidden)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(inplace=True), nn.Dropout())
        self.block = nn.Sequential(
            nn.LayerNorm(8), nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 8), nn.Softsign()
        )
        self.head, self.value = nn.Linear(8, 6), nn.Linear(8, 1)

    def forward(self, x):
        x = self.body(x)
        x = x + self.block(x) * torch.sigmoid(x)
        mean, _ = self.head(functional.selu(x)).chunk(2, dim=-1)
        return 0.5 - 2 * torch.tanh(mean), functional.softplus(self.value(x))


class Senses(nn.Module):
    """An image, a history and three neighbours."""

    def __init__(self):
        super().__init__()
        self.eye = nn.Sequential(
            nn.Conv2d(2, 3, 3, padding=1), nn.LeakyReLU(0.2), nn.MaxPool2d(2), nn.Flatten()
        )
        self.ear = nn.Sequential(
            nn.Conv1d(2, 3, 2, stride=2), nn.SiLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten()
        )
        self.neighbour, self.head = nn.Linear(2, 4), nn.Linear(3 * 6 + 3 + 4, 3)

    def forward(self, image, history, neighbours):
        others = self.neighbour(neighbours).relu().mean(dim=1)
        return self.head(torch.cat([self.eye(image), self.ear(history), functional.normalize(others)], 1))


class Named(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(6, 8), nn.LayerNorm(8), nn.ReLU(), nn.Linear(8, 7), nn.Tanh())
        self.mean, self.value = nn.Linear(7, 3), nn.Linear(7, 1)

    def forward(self, x):
        return self.mean(self.trunk(x))


class Formulas(nn.Module):
    """Norms and activations that are written by hand, and operators that only move values."""

    def __init__(self):
        super().__init__()
        self.first, self.slopes, self.norm = nn.Linear(9, 12), nn.PReLU(12), nn.RMSNorm(6)
        self.second, self.groups, self.head = nn.Linear(6, 8), nn.GroupNorm(2, 8), nn.Linear(20, 3)

    def forward(self, x):
        x = self.slopes(self.first(torch.hstack([x, x[:, :2].abs(), torch.full((1, 1), 3.0)])))
        x = self.second(self.norm(functional.glu(x)))
        centred = x - x.mean(-1, keepdim=True)
        x = centred / torch.sqrt((centred**2).mean(-1, keepdim=True) + 0.1)
        x = functional.mish(self.groups(x * x.sigmoid()))
        return self.head(functional.pad(torch.minimum(x, x.flip(1)).repeat(1, 2), (3, 1), value=0.5))


class Stateless(nn.Module):
    """The caller keeps the states. Tracing spells the cell out, and keeps the LSTM whole."""

    def __init__(self):
        super().__init__()
        self.cell, self.lstm, self.head = nn.GRUCell(6, 5), nn.LSTM(5, 4, 2), nn.Linear(4, 3)

    def forward(self, x, first, hidden, cell):
        first = self.cell(x, first)
        y, states = self.lstm(first[None], (hidden, cell))
        return self.head(y[0]), first, states


def scrambled(module):
    for name, tensor in module.state_dict().items():
        if name.endswith(("_var", "_variance", "_std")):
            tensor.uniform_(0.01, 2)
        elif tensor.is_floating_point() and "hidden_state" not in name and "cell_state" not in name:
            tensor.normal_(std=0.5)
    return module.eval()


def record(name, step, size=6):
    observations = 3 * torch.randn(24, 1, size)
    actions = torch.stack([step(row.clone()) for row in observations])
    np.savez(FOLDER / f"{name}.npz", observations=observations.numpy(), actions=actions.numpy())


def scripts():
    torch.jit.script(module := scrambled(Cells())).save(FOLDER / "script_cells.pt")
    record("script_cells", module)
    torch.jit.script(residual := scrambled(Residual())).save(FOLDER / "script_residual.pt")
    record("script_residual", lambda x: residual(x)[0])
    shapes = (1, 2, 4, 6), (1, 2, 6), (1, 3, 2)
    senses = scrambled(Senses())
    torch.jit.trace(senses, tuple(map(torch.zeros, shapes))).save(FOLDER / "traced_senses.pt")

    def step(x):
        return senses(
            *(part.reshape(shape) for part, shape in zip(x.split([48, 12, 6], 1), shapes, strict=True))
        )

    record("traced_senses", step, 66)


def by_hand():
    torch.jit.script(module := scrambled(Formulas())).save(FOLDER / "script_formulas.pt")
    record("script_formulas", module)
    stateless, states = scrambled(Stateless()), [torch.zeros(1, 5), *torch.zeros(2, 2, 1, 4)]
    torch.jit.trace(stateless, (torch.zeros(1, 6), *states)).save(FOLDER / "traced_states.pt")

    def step(x):
        action, states[0], states[1:] = stateless(x, *states)
        return action

    record("traced_states", step)


def windows():
    eye = nn.Sequential(
        nn.Unflatten(1, (2, 7, 6)),
        nn.Conv2d(2, 4, (3, 2), dilation=(2, 1), groups=2, padding="same"),
        nn.MaxPool2d(3, 2, padding=1, ceil_mode=True),
        nn.AvgPool2d(3, 2, padding=1, ceil_mode=True),
        nn.Flatten(2),
        nn.AvgPool1d(2, padding=1, count_include_pad=False),
        nn.Conv1d(4, 1, 2, stride=2, padding=1),
        nn.Flatten(),
    )
    torch.jit.trace(scrambled(eye), torch.zeros(1, 84)).save(FOLDER / "traced_windows.pt")
    record("traced_windows", eye, 84)


def rsl_rl():
    def observed(x):
        return TensorDict({"policy": x}, [1])

    def make(name, kind, **options):
        spread = {"class_name": "GaussianDistribution"}
        arguments = observed(torch.zeros(1, 6)), {"actor": ["policy"]}, "actor", 3, [8, 7]
        actor = scrambled(kind(*arguments, obs_normalization=True, distribution_cfg=spread, **options))
        torch.save({"actor_state_dict": actor.state_dict(), "iter": 1, "infos": None}, FOLDER / f"{name}.pt")
        if kind is RNNModel:
            torch.jit.script(actor.as_jit().eval()).save(FOLDER / f"{name}_exported.pt")
        record(name, lambda x: actor(observed(x)))

    make("rsl_rl", MLPModel)
    make("rsl_rl_gru", RNNModel, rnn_type="gru", rnn_hidden_dim=5, rnn_num_layers=2)


def rl_games():
    default = {"name": "default"}
    space = {"mu_activation": "None", "sigma_activation": "None", "fixed_sigma": True}
    network = {
        "name": "actor_critic",
        "separate": True,
        "space": {"continuous": space | {"mu_init": default, "sigma_init": default}},
        "mlp": {"units": [8, 7], "activation": "elu", "initializer": default},
        "rnn": {"name": "lstm", "units": 5, "layers": 1, "before_mlp": True, "layer_norm": True},
    }
    builder = ModelBuilder().load({"model": {"name": "continuous_a2c_logstd"}, "network": network})
    options = {"actions_num": 3, "input_shape": (6,), "num_seqs": 1, "normalize_input": True}
    model = scrambled(builder.build(options))
    torch.save({"model": model.state_dict(), "epoch": 1}, FOLDER / "rl_games_lstm.pt")
    result = {"rnn_states": model.get_default_rnn_state()}

    def step(x):
        result.update(model({"is_train": False, "obs": x, "rnn_states": result["rnn_states"]}))
        return result["mus"].clamp(-1, 1)

    record("rl_games_lstm", step)


def skrl():
    network = [{"name": "net", "input": "OBSERVATIONS", "layers": [8, 7], "activations": "elu"}]
    observations, actions = (gymnasium.spaces.Box(-1, 1, (size,)) for size in (6, 3))
    policy = gaussian_model(
        observation_space=observations, action_space=actions, network=network, output="ACTIONS"
    )
    policy.compute({"observations": torch.zeros(1, 6)}, "policy")
    policy, scaler = scrambled(policy), scrambled(RunningStandardScaler(6))
    modules = {"policy": policy.state_dict(), "observation_preprocessor": scaler.state_dict()}
    torch.save(modules, FOLDER / "skrl.pt")
    record("skrl", lambda x: policy.compute({"observations": scaler(x)}, "policy")[0])


def unknown():
    named = scrambled(Named())
    torch.save({"net": named.state_dict(), "args": argparse.Namespace(seed=1)}, FOLDER / "named.pt")
    record("named", named)
    plain = scrambled(nn.Sequential(nn.Linear(6, 8, bias=False), nn.SiLU(), nn.Linear(8, 3), nn.Tanh()))
    torch.save(plain, FOLDER / "sequential.pt")
    record("sequential", plain)


def strip(path):
    """TorchScript's debugging entries hold this machine's paths."""
    with zipfile.ZipFile(path) as archive:
        kept = {name: archive.read(name) for name in archive.namelist() if not name.endswith("debug_pkl")}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in kept.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    torch.manual_seed(0)
    with torch.no_grad():
        for make in (scripts, rsl_rl, rl_games, skrl, unknown, windows, by_hand):
            make()
    for path in FOLDER.glob("*.pt"):
        strip(path)
