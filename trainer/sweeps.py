"""One run for each of many seeds, on local cores or on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from codegen.errors import CodegenError
from codegen.extras import require_extra
from codegen.files import write_atomically
from trainer.evaluation import Score
from trainer.folder import RunFolder
from trainer.training import train


@dataclass(frozen=True)
class Run:
    """It has a score or, if it failed, an error."""

    seed: int
    folder: Path
    score: Score | None = None
    error: str = ""
    files: dict[str, bytes] = field(default_factory=dict, repr=False)  # on their way from another machine


def sweep(
    environment: str | Callable[..., object],
    out: str | Path,
    seeds: Sequence[int],
    *,
    jobs: int = -1,
    scheduler: str | None = None,
    report: Callable[[Run], None] = lambda run: None,
    **options: Any,
) -> list[Run]:
    """Trains into `out/seed-N`, and returns the runs, best first. `options` are those of `train`."""
    require_extra("sweeps", "a sweep", "joblib")
    from joblib import parallel_config

    pending = {seed: Path(out, f"seed-{seed}") for seed in seeds}
    if not options.get("resume") and not options.get("force"):
        for path in pending.values():
            RunFolder(path).require_free()
    runs = []
    with ExitStack() as stack:
        if scheduler is not None:
            if options.get("resume"):
                raise CodegenError(
                    "a cluster keeps no unfinished run to resume; sweep the missing seeds again"
                )
            stack.enter_context(_client(scheduler))
            stack.enter_context(parallel_config("dask"))
        for run in _runs(environment, pending, options, jobs, remote=scheduler is not None):
            if run.files:
                RunFolder(run.folder).clear()
                write_atomically({run.folder / name: content for name, content in run.files.items()})
            run.files.clear()
            report(run)
            runs.append(run)
    return sorted(runs, key=_rank)


def _rank(run: Run) -> tuple[bool, float, float, int]:
    if run.score is None:
        return True, 0, 0, run.seed
    return False, -(run.score.success or 0), -run.score.mean_return, run.seed


def _client(scheduler: str) -> Any:
    require_extra("dask", "a sweep on a cluster", "distributed")
    from distributed import Client

    connect: Any = Client
    try:
        return connect(scheduler, timeout=10)
    except (OSError, ValueError) as error:
        raise CodegenError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None


def _runs(
    environment: object, pending: dict[int, Path], options: dict[str, Any], jobs: int, remote: bool
) -> Iterator[Run]:
    from joblib import Parallel, delayed

    def together(seeds: list[int], jobs: int, options: dict[str, Any]) -> Iterator[Run]:
        calls = [delayed(_run)(environment, pending[seed], seed, options, remote) for seed in seeds]
        for run in Parallel(jobs, return_as="generator_unordered", batch_size=1)(calls):
            del pending[run.seed]
            yield run

    try:
        yield from together(list(pending), jobs, options)
    except Exception:
        # A worker that dies takes the others along. One at a time, each goes on from its last save.
        for seed, path in list(pending.items()):
            again = {"resume": True} if not options.get("force") else {}
            try:
                yield from together([seed], 2, options | again)
            except Exception as error:
                yield Run(seed, path, error=f"its process died ({type(error).__name__})")


def _run(environment: Any, path: Path, seed: int, options: dict[str, Any], remote: bool) -> Run:
    with TemporaryDirectory() as scratch:
        folder = RunFolder(Path(scratch) if remote else path)
        if options.get("resume") and not folder.state.exists():
            options = options | {"resume": False, "force": not folder.checkpoint.exists()}
        score, error = None, ""
        try:
            score = train(environment, folder.path, seed=seed, **options).score
        except Exception as failure:  # the user's environment may raise anything
            error = str(failure) if isinstance(failure, CodegenError) else repr(failure)
        files = {file.name: file.read_bytes() for file in folder.files if remote and file.exists()}
        return Run(seed, path, score, error, files)
