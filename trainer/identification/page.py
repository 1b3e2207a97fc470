"""Charts of the measured and the predicted accelerations, in seconds that the fit did not see."""

from collections.abc import Iterator

import numpy as np

from codegen.charts import line_chart
from trainer.identification.evidence import Axis
from trainer.identification.fit import Fit
from trainer.identification.flight import HZ, smoothed

_SHOWN_SECONDS = 5


def charts(fit: Fit, axes: list[Axis]) -> Iterator[str]:
    """For each axis, its liveliest held-out seconds, end to end."""
    rows = np.flatnonzero(fit.used & fit.held_out)
    seconds = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
    measured, predicted = smoothed(fit.measured, 0.04), smoothed(fit.measured - fit.residuals, 0.04)
    for index, axis in enumerate(axes):
        liveliest = np.argsort([-np.square(fit.driven[second, index]).sum() for second in seconds])
        shown = np.concatenate([seconds[second] for second in sorted(liveliest[:_SHOWN_SECONDS])])
        time = np.arange(len(shown)) / HZ
        lines = {"measured": (time, measured[shown, index]), "predicted": (time, predicted[shown, index])}
        title = f"{axis.name.capitalize()} acceleration: held-out R² {axis.held_out_r2:.2f}"
        yield line_chart(
            lines, title, "held-out seconds, end to end", "rad/s²" if index else "m/s²", (520, 310)
        )
