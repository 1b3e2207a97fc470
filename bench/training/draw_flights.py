"""Prints the README's picture of the example's flight. Usage: python -m bench.training.draw_flights"""

from dataclasses import replace
from pathlib import Path

from bench.training.compiled import load
from bench.training.trials import HZ, compiled
from codegen.charts import line_chart
from codegen.evaluation.simulator import BuiltIn
from codegen.evaluation.trials import LAP, SECONDS, TRIALS, fly
from codegen.model.airframe import CRAZYFLIE

EXAMPLE = Path(__file__).parents[2] / "examples" / "hover.h5"

flights, paths = [replace(next(trial for trial in TRIALS if trial.measure == "path"), wind=5)], {}
for name, file, latency in (("the example, 10 ms late", EXAMPLE, 0.01), ("RAPTOR", "raptor", 0)):
    library, action = compiled(load(file), "float32")
    flown = fly(flights, BuiltIn(CRAZYFLIE, action, HZ, flights), library.compiled(1), HZ, latency, 0)
    lap = flown.times >= SECONDS - LAP
    paths[name] = flown.positions[lap, 0, :2].T
paths["target"] = flown.targets[lap, 0, :2].T
print(
    line_chart(paths, f"A simulated Crazyflie flies an eight in {LAP} s, in 5 m/s of wind", "x (m)", "y (m)")
)
