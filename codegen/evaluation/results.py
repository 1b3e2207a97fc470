"""All that an evaluation found, and the user's thresholds on it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from codegen.evaluation.comparison import Comparison
from codegen.evaluation.margins import Margin
from codegen.evaluation.recording import Episodes, Summary

# Each threshold, and the figure that it bounds.
THRESHOLDS = {
    "min_success": "success",
    "min_return": "mean_return",
    "max_error": "final_error",
    "max_jitter": "jitter",
}


@dataclass(frozen=True)
class Evaluation:
    setting: list[tuple[str, str]]  # what was run, as headings and texts
    control_hz: float | None
    compiled: Episodes
    reference: Episodes
    margins: dict[str, Margin]  # only a quadrotor has them
    comparison: Comparison | None
    commands_rates: bool

    def figures(self) -> Iterator[tuple[str, str, str]]:
        """Each heading, with the compiled header's figure and the reference's."""
        both = (self._figures(episodes.summary) for episodes in (self.compiled, self.reference))
        compiled, reference = both
        return ((heading, text, reference[heading]) for heading, text in compiled.items())

    def margin_rows(self) -> Iterator[tuple[str, str]]:
        units: dict[str, Callable[[float], str]] = {
            "delay": lambda level: f"{1000 * level:g} ms",
            "noise": lambda level: "the standard" if level == 1 else f"{level:g} times the standard",
            "heavier": lambda level: f"{level:.0%}",
            "lighter": lambda level: f"{level:.0%}",
            "wind": lambda level: f"{level:g} m/s",
            "centre_of_mass": lambda level: f"{level:.0%} of an arm off",
        }
        for name, margin in self.margins.items():
            heading, show, level = name.replace("_", " ").capitalize(), units[name], margin.survived
            if level is None:
                yield heading, "none: too many flights are lost even without it"
            elif level == margin.levels[-1]:
                yield heading, f"{show(level)}, the most that was tried"
            else:
                after = margin.levels.index(level) + 1
                lost = f"at {show(margin.levels[after])}, {margin.survival[after]:.0%} survive"
                yield heading, f"{show(level)}; {lost}"

    def shortfalls(self, thresholds: Mapping[str, float]) -> Iterator[str]:
        for name, bound in thresholds.items():
            value = getattr(self.compiled.summary, THRESHOLDS[name])
            option = f"--{name.replace('_', '-')} {bound:g}"
            if value is None:
                yield f"too few episodes lasted, which misses {option}"
            elif not (value >= bound if name.startswith("min") else value <= bound):
                yield f"{THRESHOLDS[name].replace('_', ' ')} is {value:.4g}, which misses {option}"

    def _figures(self, summary: Summary) -> dict[str, str]:
        def shown(value: float | None, form: str) -> str:
            return "-" if value is None else format(value, form)

        figures = {"Return": f"{summary.mean_return:.1f} +- {summary.return_spread:.1f}"}
        if summary.success is not None:
            figures["Success"] = f"{summary.success:.1%}"
            unit = " m" if self.margins else ""
            figures["Final error"] = shown(summary.final_error, ".4f") + unit
        figures["Jitter"] = shown(summary.jitter, ".4f")
        return figures | {"Ended early": f"{summary.terminated:.1%}", "Bad status": f"{summary.refused:.1%}"}
