"""Prints the README's picture of the example's flights. Usage: python -m bench.training.draw_flights"""

from pathlib import Path

import numpy as np

import codegen
from bench.training.compiled import compiled
from bench.training.l2f_fleet import Fleet
from codegen.charts import line_chart

FLIGHTS, STEPS = 16, 300

policy = codegen.load(Path(__file__).parents[2] / "examples" / "hover.h5")
fleet, control, distances = Fleet([policy.airframe] * FLIGHTS), compiled(policy)(FLIGHTS), []
for _ in range(STEPS):
    observations = fleet.observe()[:, : policy.input_size]
    distances.append(np.linalg.norm(observations[:, :3], axis=1))
    fleet.step(control(observations))
title = f"The example's header, in {FLIGHTS} simulated flights from random starts"
print(
    line_chart(
        {"": (np.arange(STEPS)[::3] / 100, np.transpose(distances[::3]))},
        title,
        "seconds",
        "metres from the target",
    )
)
