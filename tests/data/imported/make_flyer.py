"""Teaches a small ELU network to fly a Crazyflie by thrust and moments, imitating a linear controller.

Its normaliser stays outside the ONNX file, as many exports leave it.
Needs torch and onnxscript. Usage: python tests/data/imported/make_flyer.py
"""

import json

import torch
from make_onnx import FOLDER, strip
from torch import nn

# Isaac Lab's observation: velocity, rates, gravity and the way to the target, all in the body frame.
MEAN = torch.tensor([0, 0, 0, 0, 0, 0, 0, 0, -1.0, 0, 0, 0])
STD = torch.tensor([0.8, 0.8, 0.8, 1.5, 1.5, 1, 0.2, 0.2, 0.03, 1, 1, 1])


def teacher(observation):
    velocity, rates, gravity, target = observation.T.split(3)
    thrust = 2 / 1.9 - 1 + 0.6 * target[2] - 0.4 * velocity[2]
    roll = 0.012 * velocity[1] - 0.02 * rates[0] + 0.06 * gravity[1] - 0.009 * target[1]
    pitch = -0.012 * velocity[0] - 0.02 * rates[1] - 0.06 * gravity[0] + 0.009 * target[0]
    return torch.stack([thrust, roll, pitch, -0.005 * rates[2]], dim=1)


def main():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(12, 32), nn.ELU(), nn.Linear(32, 32), nn.ELU(), nn.Linear(32, 4))
    size = teacher(MEAN + STD * torch.randn(4096, 12)).std(dim=0)
    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 4000)
    for _ in range(4000):
        normalised = torch.randn(256, 12)
        optimiser.zero_grad()
        (network(normalised) - teacher(MEAN + STD * normalised) / size).square().mean().backward()
        optimiser.step()
        schedule.step()
    network[-1].weight.data *= size[:, None]
    network[-1].bias.data *= size
    torch.onnx.export(network.eval(), (torch.zeros(1, 12),), FOLDER / "flyer.onnx", verbose=False)
    strip(FOLDER / "flyer.onnx")
    (FOLDER / "flyer.json").write_text(json.dumps({"mean": MEAN.tolist(), "std": STD.tolist()}) + "\n")


if __name__ == "__main__":
    main()
