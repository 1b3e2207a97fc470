"""Exports small seeded networks with both of PyTorch's exporters, and stores PyTorch's own actions.

Needs torch and onnxscript. Usage: python tests/data/imported/make_onnx.py
"""

from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

FOLDER = Path(__file__).parent / "onnx"
INPUTS, ACTIONS, UNITS, STEPS = 7, 3, 6, 24


class Normalised(nn.Module):
    """A network behind running statistics that are far from 0 and 1."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", 30 * torch.randn(1, INPUTS))
        self.register_buffer("variance", torch.exp(2 * torch.randn(1, INPUTS)))

    def normalise(self, x):
        return (x - self.mean) / (self.variance.sqrt() + 0.01)


def mlp(inputs, outputs, *between):
    layers = []
    for index, layer in enumerate(between):
        layers += [nn.Linear(UNITS if index else inputs, UNITS), layer]
    return nn.Sequential(*layers, nn.Linear(UNITS, outputs))


class Locomotion(Normalised):
    """Shaped as rsl_rl's export."""

    def __init__(self):
        super().__init__()
        self.actor = mlp(INPUTS, ACTIONS, nn.ELU(), nn.ELU())

    def forward(self, obs):
        return self.actor(self.normalise(obs))


class Recurrent(Normalised):
    """Shaped as rsl_rl's recurrent export: two stacked layers share each state tensor."""

    def __init__(self, kind):
        super().__init__()
        self.rnn, self.actor = kind(INPUTS, UNITS, num_layers=2), mlp(UNITS, ACTIONS, nn.ELU())
        self.states = [torch.zeros(2, 2, UNITS) for _ in range(2 if kind is nn.LSTM else 1)]

    def forward(self, obs, h, c=None):
        x, state = self.rnn(self.normalise(obs).unsqueeze(0), h if c is None else (h, c))
        return self.actor(x.squeeze(0)), *([state] if c is None else state)


class ActorCritic(Normalised):
    """Shaped as rl_games' model: a clipped normaliser, an LSTM with a layer norm, and three heads."""

    outputs = ("mu", "log_std", "value")

    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(INPUTS, UNITS), nn.ELU())
        self.rnn, self.norm = nn.LSTM(UNITS, UNITS, batch_first=True), nn.LayerNorm(UNITS)
        self.mu, self.value = nn.Linear(UNITS, ACTIONS), nn.Linear(UNITS, 1)
        self.log_std = nn.Parameter(torch.zeros(ACTIONS))
        self.states = [torch.zeros(1, 2, UNITS) for _ in range(2)]

    def forward(self, obs, h, c):
        x = ((obs - self.mean) / (self.variance + 1e-5).sqrt()).clamp(-5, 5)
        x, state = self.rnn(self.trunk(x).reshape(x.size(0), 1, -1), (h, c))
        x = self.norm(x.contiguous().view(x.size(0), -1))
        mu = self.mu(x)
        return mu, mu * 0 + self.log_std, self.value(x), *state


class Squashed(nn.Module):
    """A SAC actor: one head holds means and log-stds, and tanh is rescaled to an uneven box."""

    def __init__(self):
        super().__init__()
        self.net = mlp(INPUTS, 2 * ACTIONS, nn.ReLU(), nn.ReLU())

    def forward(self, obs):
        mean, _ = self.net(obs.flatten(1)).chunk(2, dim=-1)
        return mean.tanh() * torch.tensor([2, 0.5, 10]) + torch.tensor([1, 0.5, -30])


class Clamped(nn.Module):
    """A wrapper's clip and scale, and constants between the layers."""

    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Linear(INPUTS, UNITS, bias=False), nn.BatchNorm1d(UNITS), nn.Tanh())
        self.second, self.last = nn.Linear(UNITS, UNITS), nn.Linear(UNITS, ACTIONS)

    def forward(self, obs):
        x = self.second(1.5 - 2 * self.first(obs.clamp(min=-3.0)))
        return 0.25 * self.last(nn.functional.relu6(4 * x) / 3).clamp(-0.5, 1.0) + 0.1


def every_activation():
    kinds = [
        nn.ELU(0.7),
        nn.LeakyReLU(0.2),
        nn.SiLU(),
        nn.GELU(),
        nn.GELU("tanh"),
        nn.Softsign(),
        nn.Sigmoid(),
    ]
    return mlp(INPUTS, ACTIONS, nn.Sequential(nn.LayerNorm(UNITS), nn.SiLU()), *kinds)


NETWORKS = {
    "locomotion": Locomotion,
    "lstm": lambda: Recurrent(nn.LSTM),
    "gru": lambda: Recurrent(nn.GRU),
    "heads": ActorCritic,
    "squashed": Squashed,
    "clamped": Clamped,
    "activations": every_activation,
}


def seeded(make):
    torch.manual_seed(0)
    network = make().eval()
    for name, values in network.state_dict().items():
        if "running_var" in name:
            values.uniform_(0.5, 2)
        elif values.is_floating_point() and name not in ("mean", "variance"):
            values.normal_(std=0.55)
    return network


def rollout(network):
    """Two sequences, the second wide enough to reach every clip."""
    observations = torch.randn(STEPS, 2, INPUTS) * torch.tensor([[1], [6]])
    if isinstance(network, Normalised):
        observations = network.mean + observations * network.variance.sqrt()
    states, actions = getattr(network, "states", []), []
    for observation in observations:
        result = network(observation, *states)
        actions.append(result[0] if states else result)
        states = result[-len(states) :] if states else []
    return {"observations": observations.numpy(), "actions": torch.stack(actions).numpy()}


def export(network, path, dynamo, opset, batch):
    """A batch of None is dynamic."""
    states = [state[:, : batch or 2].contiguous() for state in getattr(network, "states", [])]
    names = "hc"[: len(states)]
    inputs = ["obs", *(f"{name}_in" for name in names)]
    axes = {name: {int(name != "obs"): "batch"} for name in inputs}
    dynamic = {"dynamic_shapes": list(axes.values())} if dynamo else {"dynamic_axes": axes}
    torch.onnx.export(
        network,
        (torch.zeros(batch or 2, INPUTS), *states),
        path,
        input_names=inputs,
        output_names=[*getattr(network, "outputs", ["actions"]), *(f"{name}_out" for name in names)],
        dynamo=dynamo,
        opset_version=opset,
        verbose=False,
        **({} if batch else dynamic),
    )
    strip(path)


def strip(path):
    """Removes the stack traces, which hold this machine's paths, and a data file that holds nothing."""
    model = onnx.load(path, load_external_data=False)
    for node in model.graph.node:
        node.ClearField("metadata_props")
    onnx.save(model, path)
    if (data := path.with_suffix(".onnx.data")).exists() and not data.stat().st_size:
        data.unlink()


@torch.no_grad()
def main():
    FOLDER.mkdir(exist_ok=True)
    for name, make in NETWORKS.items():
        network = seeded(make)
        np.savez(FOLDER / f"{name}.npz", **rollout(network))
        export(network, FOLDER / f"{name}-script-11.onnx", dynamo=False, opset=11, batch=1)
        export(network, FOLDER / f"{name}-script-17-dynamic.onnx", dynamo=False, opset=17, batch=None)
        export(network, FOLDER / f"{name}-dynamo-18.onnx", dynamo=True, opset=18, batch=1)
        export(network, FOLDER / f"{name}-dynamo-20-dynamic.onnx", dynamo=True, opset=20, batch=None)


if __name__ == "__main__":
    main()
