"""One run for each of many seeds, on local cores or on a Dask cluster."""

import os
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import islice
from pathlib import Path
from pickle import PicklingError
from tempfile import TemporaryDirectory
from typing import Any

from codegen.errors import CodegenError
from codegen.extras import require_extra
from codegen.files import write_atomically
from codegen.model import Policy
from codegen.model.training import Score
from trainer.environments.faults import naming_faults
from trainer.environments.quadrotor import Aircraft
from trainer.runs.folder import RunFolder
from trainer.runs.inputs import Inputs, Source
from trainer.runs.training import train

CLUSTER_SECONDS = 10  # for the scheduler to answer, and then for its first worker
_IDLE_SECONDS = 30  # after which a worker ends by itself, should the sweep have been killed
_DIED = "its process died"
_NOT_SENT = "the environment could not be sent to its process; give it as module:factory"


@dataclass(frozen=True)
class Run:
    """It has a score or, if it failed, an error."""

    seed: int
    folder: Path
    score: Score | None = None
    error: str = ""


Runs = Generator[Run]


def sweep(
    environment: str | Callable[..., object],
    out: str | Path,
    seeds: Sequence[int],
    *,
    jobs: int = -1,
    scheduler: str | None = None,
    airframe: Aircraft | Source | None = None,
    init: Policy | Source | None = None,
    resume: bool = False,
    force: bool = False,
    report: Callable[[Run], None] = lambda run: None,
    **chosen: Any,
) -> list[Run]:
    """Trains into `out/seed-N`, as `train` does, and returns the runs, best first."""
    if "seed" in chosen:
        raise CodegenError("give `seed` or `seeds`, not both")
    # Files are read here, and once: on another machine the same path may be another file.
    inputs = Inputs.read(environment, airframe, init, chosen)
    folders = {seed: Path(out, f"seed-{seed}") for seed in seeds}
    if not resume:
        inputs.recipe.settings(chosen)  # a mistake is named once, and not by every run
        for path in folders.values():
            RunFolder(path).require_free(force=force)
    elif scheduler is not None:
        raise CodegenError("a cluster keeps no unfinished run to resume; sweep the missing seeds again")
    elif begun := min(Path(out).glob("seed-*/state.npz"), default=None):
        inputs = RunFolder(begun.parent).reopen(inputs)  # seeds that never began must train as the others did
        del inputs.chosen["seed"]
    options = {"airframe": inputs.recipe.aircraft, "init": inputs.init, "resume": resume, "force": force}
    options |= inputs.chosen
    if scheduler is None:
        finishing = _on_cores(environment, folders, options, jobs)
    else:
        finishing = _on_cluster(environment, folders, options, jobs, scheduler)
    runs = []
    with closing(finishing):
        for run in finishing:
            report(run)
            runs.append(run)
    return sorted(runs, key=_rank)


def _rank(run: Run) -> tuple[bool, bool, float, float, int]:
    if run.score is None:
        return True, True, 0, 0, run.seed
    return False, bool(run.score.flaw), -(run.score.success or 0), -run.score.mean_return, run.seed


def _on_cores(environment: object, folders: dict[int, Path], options: dict[str, Any], jobs: int) -> Runs:
    """Each worker is a pool of its own, because a process that dies ends every other in its pool."""
    require_extra("sweeps", "a sweep", "joblib")
    from joblib import effective_n_jobs
    from joblib.externals import loky

    jobs = min(effective_n_jobs(jobs), len(folders))
    waiting = iter(folders)
    running: dict[object, tuple[int, Any]] = {}

    def submit(worker: Any = None) -> None:
        for seed in islice(waiting, 1):
            if worker is None:
                threads = os.environ.get("OMP_NUM_THREADS", str(max(loky.cpu_count() // jobs, 1)))
                worker = loky.ProcessPoolExecutor(1, timeout=_IDLE_SECONDS, env={"OMP_NUM_THREADS": threads})
                workers.callback(worker.shutdown, kill_workers=True)
            running[worker.submit(_run, environment, folders[seed], seed, options)] = seed, worker

    with ExitStack() as workers:
        for _ in range(jobs):
            submit()
        while running:
            for future in loky.wait(running, return_when=loky.FIRST_COMPLETED).done:
                seed, worker = running.pop(future)
                try:
                    run = future.result()
                except loky.process_executor.TerminatedWorkerError:
                    run = Run(seed, folders[seed], error=_DIED)
                except PicklingError, loky.BrokenProcessPool:
                    run = Run(seed, folders[seed], error=_NOT_SENT)
                submit(None if future.exception() else worker)
                yield run


def _on_cluster(
    environment: object, folders: dict[int, Path], options: dict[str, Any], jobs: int, scheduler: str
) -> Runs:
    """By Dask's own client, because joblib runs the work itself where a cluster has a single thread."""
    require_extra("dask", "a sweep on a cluster", "distributed")
    dask: Any = import_module("distributed")
    try:
        client = dask.Client(scheduler, timeout=CLUSTER_SECONDS)
    except (OSError, ValueError) as error:
        raise CodegenError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
    waiting, seeds, finishing = iter(folders), {}, dask.as_completed()

    def submit(count: int) -> None:
        for seed in islice(waiting, count):
            future = client.submit(_run_elsewhere, environment, seed, options, pure=False)
            seeds[future] = seed
            finishing.add(future)

    with client:
        submit(jobs if jobs > 0 else len(folders))  # first, so that an adaptive cluster starts its workers
        try:
            client.wait_for_workers(1, timeout=CLUSTER_SECONDS)
        except TimeoutError:
            raise CodegenError(f"the Dask scheduler at {scheduler} has no worker; start one") from None
        for future in finishing:
            seed = seeds.pop(future)
            submit(1)
            try:
                run, files = future.result()
            except Exception as error:
                died = isinstance(error, dask.KilledWorker)
                cause = _DIED if died else f"the cluster could not run it: {error!r}"
                yield Run(seed, folders[seed], error=cause)
                continue
            if files:
                obsolete = [file for file in RunFolder(folders[seed]).files if file.name not in files]
                write_atomically({folders[seed] / name: data for name, data in files.items()}, obsolete)
            yield replace(run, folder=folders[seed])


def _run_elsewhere(environment: Any, seed: int, options: dict[str, Any]) -> tuple[Run, dict[str, bytes]]:
    with TemporaryDirectory() as scratch:
        run, folder = _run(environment, Path(scratch), seed, options), RunFolder(Path(scratch))
        return run, {file.name: file.read_bytes() for file in folder.files if file.exists()}


def _run(environment: Any, path: Path, seed: int, options: dict[str, Any]) -> Run:
    folder = RunFolder(path)
    if options["resume"] and not folder.state.exists():
        options = options | {"resume": False, "force": not folder.checkpoint.exists()}
    try:
        with naming_faults(environment):
            return Run(seed, path, train(environment, path, seed=seed, **options).score)
    except (Exception, SystemExit) as failure:  # whatever it is, the other runs go on
        return Run(seed, path, error=str(failure) if isinstance(failure, CodegenError) else repr(failure))
