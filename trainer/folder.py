"""The run folder: what a run leaves, and what it resumes from."""

import csv
import io
import json
import zipfile
from pathlib import Path

import numpy as np

import codegen
from codegen.charts import line_chart
from codegen.errors import CodegenError, at
from codegen.files import write_atomically
from codegen.model import Policy
from trainer.environments.quadrotor import Aircraft, load_aircraft
from trainer.environments.quadrotor.aircraft_files import aircraft_toml
from trainer.learner import Learner
from trainer.snapshots import restore, snapshot

STATE_VERSION = 1
Metrics = list[dict[str, float]]


class RunFolder:
    """The state alone is enough to resume, so a kill between two files loses nothing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings, self.state = path / "settings.toml", path / "state.npz"
        self.checkpoint, self.init = path / "checkpoint.h5", path / "init.h5"
        self.metrics, self.curve = path / "metrics.csv", path / "learning_curve.svg"
        self.airframe = path / "airframe.toml"
        self.files = [file for file in vars(self).values() if file != path]

    def require_free(self) -> None:
        for file in self.files:
            if file.exists():
                raise CodegenError(
                    f"{self.path} already holds {file.name}; give another --out, --resume to go on with that"
                    " run, or --force to replace it"
                )

    def clear(self) -> None:
        for file in reversed(self.files):
            file.unlink(missing_ok=True)

    def begin(self, settings: str, aircraft: Aircraft | None, init: Policy | None, *, force: bool) -> None:
        """Keeps copies of what the run starts from, so that resuming opens nothing outside the folder."""
        try:
            if force:
                self.clear()
            self.path.mkdir(parents=True, exist_ok=True)
            self.require_free()
            self.settings.touch(exist_ok=False)  # of two runs that start at once, one stops here
        except OSError as error:
            raise CodegenError(f"cannot start a run in {self.path}: {error.strerror}") from None
        texts = {self.settings: settings} | ({self.airframe: aircraft_toml(aircraft)} if aircraft else {})
        write_atomically({file: text.encode() for file, text in texts.items()})
        if init is not None:
            codegen.save(init, self.init)

    def stored_inputs(self) -> tuple[Aircraft | None, Policy | None]:
        aircraft = load_aircraft(self.airframe) if self.airframe.exists() else None
        return aircraft, codegen.load(self.init) if self.init.exists() else None

    def save(self, learner: Learner, policy: Policy, metrics: Metrics, identity: dict[str, object]) -> None:
        about = {"version": STATE_VERSION, "run": identity, "metrics": metrics}
        state, table = io.BytesIO(), io.StringIO()
        np.savez(state, allow_pickle=False, about=np.bytes_(json.dumps(about)), **snapshot(learner))
        writer = csv.DictWriter(table, metrics[0] if metrics else ["steps"], lineterminator="\n")
        writer.writeheader()
        writer.writerows(
            {name: "" if np.isnan(v) else f"{v:.10g}" for name, v in row.items()} for row in metrics
        )
        returns = [row["steps"] for row in metrics], [row["return"] for row in metrics]
        curve = line_chart({"return": returns}, policy.name, "environment steps", "return, while exploring")
        codegen.save(policy, self.checkpoint)
        contents = {self.metrics: table.getvalue().encode(), self.curve: curve.encode()}
        write_atomically(contents | {self.state: state.getvalue()})

    def restore(self, learner: Learner, identity: dict[str, object]) -> Metrics:
        with at(self.state):
            try:
                with np.load(self.state, allow_pickle=False) as stored:
                    arrays = dict(stored)
                about = json.loads(arrays["about"].item())
                version, run, metrics = about["version"], dict(about["run"]), list(about["metrics"])
            except (OSError, ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile) as error:
                raise CodegenError(f"it is damaged ({error}); --init can go on from the checkpoint") from None
            if version != STATE_VERSION:
                raise CodegenError(
                    f"it has version {version}, and this release reads {STATE_VERSION}; upgrade"
                )
            for name, value in json.loads(json.dumps(identity)).items():
                if run.get(name, value) != value:
                    then = "another" if name == "airframe" else f"{run[name]}, not {value}"
                    raise CodegenError(
                        f"the run's {name} was {then}; to change it, start a new run with --init"
                    )
            restore(learner, arrays, learner.environment.device)
        return metrics
