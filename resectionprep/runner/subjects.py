"""Working through a cohort. A subject that is finished is not run again, and one that fails stops no other."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import batched
from pathlib import Path

from resectionprep.bids.records import FAILED, NO_POSTOP, Record
from resectionprep.errors import NoPostopError, UsageError, as_user_error
from resectionprep.imaging.conform import Source
from resectionprep.runner.engine import Job, Runner
from resectionprep.runner.events import Ended, Listener, Started, log_event, log_failures

_LEAST_GB, _TENSORFLOW_GB, _BYTES_PER_VOXEL = 1.8, 1.0, 16


def subject_gb(tensorflow: bool, voxels: int = 320**3) -> float:
    """The memory that one subject takes, with networks that need `tensorflow` or not, for scans of this size."""
    return _LEAST_GB + _TENSORFLOW_GB * tensorflow + _BYTES_PER_VOXEL * voxels / 2**30


def require_memory(scans: list[Path], runner: Runner, tensorflow: bool) -> None:
    """Refuse scans that would not fit in memory, which is better than the kernel's kill halfway through."""
    for scan in scans:
        needed_gb = subject_gb(tensorflow, Source.open(scan).stored.size)
        if needed_gb > runner.memory_gb:
            raise UsageError(f"{scan} needs about {needed_gb:.1f} GB of memory; this job has {runner.memory_gb:.1f}.")


def record_failure(record: Record, error: Exception, shared_names: Mapping[Path, str]) -> None:
    message = (str(error).strip() or repr(error)).splitlines()[-1]
    for path, name in shared_names.items():
        message = message.replace(str(path), name).replace(path.name, name)
    if record.label.replace("+", "").isalnum():
        with suppress(OSError):  # The disk may be what failed.
            record.fail(message, NO_POSTOP if isinstance(error, NoPostopError) else FAILED)


def run_subjects(
    labels: list[str],
    out_dir: Path,
    runner: Runner,
    job_for: Callable[[str], Job | None],
    listen: Listener = log_event,
    shared_names: Mapping[Path, str] | None = None,
) -> dict[str, Exception]:
    """Run each subject's job, and return the errors of those that failed.

    `job_for` gives None for a subject that is already done. In the errors that the output folder records, files go by
    their `shared_names`.
    """
    failures, ended, worked, began = dict[str, Exception](), set[str](), set[str](), time.monotonic()

    def end(label: str, error: Exception | None = None, reused: bool = False) -> None:
        ended.add(label)
        if error:
            failures[label] = error
            record_failure(Record(out_dir, label), error, shared_names or {})
        elif not reused:
            worked.add(label)
        left = (time.monotonic() - began) / len(worked) * (len(labels) - len(ended)) if label in worked else None
        listen(Ended(label, error, reused, len(ended), len(labels), left))

    def announced(job: Job) -> Job:
        def finish(outputs: dict) -> None:
            job.finish(outputs)
            end(job.label)

        listen(Started(job.label))
        return replace(job, finish=finish)

    for batch in batched(labels, runner.batch, strict=False):
        jobs = []
        for label in batch:
            try:
                if job := job_for(label):
                    jobs.append(announced(job))
                else:
                    Record(out_dir, label).clear_error()
                    end(label, reused=True)
            except Exception as error:
                end(label, as_user_error(error))
        for label, failure in sorted(runner.run(jobs, listen).items()) if jobs else ():
            end(label, failure)
    if listen is log_event:
        log_failures(failures, len(labels))
    return failures


def exit_code(failures: dict[str, Exception]) -> int:
    """The exit code of the first failure; 0 if there is none."""
    return next((getattr(error, "exit_code", 1) for error in failures.values()), 0)
