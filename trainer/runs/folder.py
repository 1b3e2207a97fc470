"""The run folder: what a run leaves, and what it resumes from."""

import csv
import io
import json
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import codegen
from codegen.charts import line_chart
from codegen.errors import CodegenError, at
from codegen.files import write_atomically
from codegen.flight.aircraft_files import aircraft_toml
from codegen.formats import h5_bytes
from codegen.model import Policy
from trainer.algorithms.learner import Learner
from trainer.arrays import Array
from trainer.environments import Recipe
from trainer.environments.quadrotor import load_aircraft
from trainer.runs.inputs import Inputs, changes
from trainer.runs.migrations import STATE_VERSION, migrated, migrated_settings
from trainer.runs.snapshots import restore, snapshot
from trainer.settings import SETTINGS, Settings, checked

Metrics = list[dict[str, float]]


class RunFolder:
    """Files appear in the order of `files`, and go in the reverse, so that a kill may fall between any two.

    The state then always has its inputs, and a checkpoint always has a state to go on from.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings = path / "settings.toml"
        self.airframe, self.init = path / "airframe.toml", path / "init.h5"
        self.state, self.checkpoint = path / "state.npz", path / "checkpoint.h5"
        self.metrics, self.curve = path / "metrics.csv", path / "learning_curve.svg"
        self.files = [file for file in vars(self).values() if file != path]
        self._about: dict[str, Any] = {}
        self._arrays: dict[str, Array] = {}

    def require_free(self, *, force: bool = False) -> None:
        """`force` gives up an earlier run, but never a file of the user's that has the same name."""
        taken = next((file.name for file in self.files if file.exists()), None)
        if taken and not self._holds_a_run():
            raise CodegenError(
                f"{self.path} already holds {taken}, but no run; move it, or give another `out`"
            )
        if taken and not force:
            resume = " `resume=True` to go on with it," if self.state.exists() else ""
            raise CodegenError(
                f"{self.path} already holds a run; give another `out`,{resume} or `force=True` to replace it"
            )

    def _holds_a_run(self) -> bool:
        """A run writes its settings first, and ends their first line in this comment."""
        text = self.settings.read_bytes() if self.settings.is_file() else None
        return self.state.exists() or (
            text is not None and (not text or SETTINGS["algorithm"].metadata["purpose"].encode() in text)
        )

    def clear(self) -> None:
        for file in reversed(self.files):
            file.unlink(missing_ok=True)

    def clear_unless_saved(self) -> None:
        """A run that ends before its first save cannot be resumed, so it must not block a new one."""
        if not self.state.exists():
            self.clear()

    def begin(self, recipe: Recipe, settings: Settings, init: Policy | None, *, force: bool) -> None:
        """Keeps copies of what the run starts from, so that resuming opens nothing outside the folder."""
        try:
            self.require_free(force=force)
            if force:
                self.clear()
            self.path.mkdir(parents=True, exist_ok=True)
            self.settings.touch(exist_ok=False)  # of two runs that start at once, one stops here
        except OSError as error:
            raise CodegenError(f"cannot start a run in {self.path}: {error.strerror}") from None
        values = {name: getattr(settings, name) for name in recipe.applicable(settings.algorithm)}
        self._about = {"version": STATE_VERSION, "environment": recipe.name, "settings": values}
        lines = (
            f"{name} = {json.dumps(value)}  # {SETTINGS[name].metadata['purpose']}\n"
            for name, value in values.items()
        )
        write_atomically({self.settings: "".join(lines).encode()})
        if recipe.aircraft is not None:
            write_atomically({self.airframe: aircraft_toml(recipe.aircraft).encode()})
        if init is not None:
            codegen.save(init, self.init)

    def save(self, learner: Learner, policy: Policy, metrics: Metrics) -> None:
        about = np.bytes_(json.dumps(self._about | {"metrics": metrics}))
        state, table = io.BytesIO(), io.StringIO()
        np.savez(state, allow_pickle=False, about=about, **snapshot(learner))
        writer = csv.DictWriter(table, metrics[0] if metrics else ["steps"], lineterminator="\n")
        writer.writeheader()
        writer.writerows({name: f"{v:.10g}".replace("nan", "") for name, v in row.items()} for row in metrics)
        returns = [row["steps"] for row in metrics], [row["return"] for row in metrics]
        curve = line_chart({"return": returns}, policy.name, "environment steps", "return, while exploring")
        contents = {self.state: state.getvalue(), self.checkpoint: h5_bytes(policy)}
        write_atomically(contents | {self.metrics: table.getvalue().encode(), self.curve: curve.encode()})

    def reopen(self, asked: Inputs) -> Inputs:
        """The run's own inputs. Whatever the caller gives again must mean the same.

        The environment comes from the caller, since its name can import code.
        """
        with at(self.state):
            try:
                with self.state.open("rb") as stream:
                    self._arrays = dict(np.load(stream, allow_pickle=False))
                self._about = about = json.loads(self._arrays["about"].item())
                if about["version"] not in range(1, STATE_VERSION + 1):
                    raise CodegenError(f"it has version {about['version']}, which a later release wrote")
                about["settings"] = migrated_settings(about["settings"], about["version"])
                settings = {name: checked(name, value) for name, value in about["settings"].items()}
                if "observation" in settings:
                    settings.setdefault("clip_errors", False)  # as runs were before that setting
                environment = str(about["environment"])
            except (OSError, ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile) as error:
                raise CodegenError(f"it is damaged ({error}); `init` can go on from the checkpoint") from None
        if not asked.recipe.is_called(environment):
            raise self._changed(f"environment was {environment}, not {asked.recipe.name}")
        aircraft = load_aircraft(self.airframe) if self.airframe.exists() else None
        init = codegen.load(self.init) if self.init.exists() else None
        run = Inputs(replace(asked.recipe, aircraft=aircraft), settings, init)
        for change in changes(run, asked):
            raise self._changed(change)
        return run._replace(chosen=asked.chosen | settings)

    def _changed(self, change: str) -> CodegenError:
        return CodegenError(f"in {self.path} the {change}; a changed run needs another `out`")

    def restore(self, learner: Learner) -> Metrics:
        with at(self.state):
            arrays = migrated(self._arrays, self._about["version"], learner)
            restore(learner, arrays, learner.environment.device)
        self._arrays, self._about["version"] = {}, STATE_VERSION
        return list(self._about["metrics"])
