"""Threads and seeds. The libraries read these once, so they are set before any is imported."""

import os

_THREAD_VARIABLES = (
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
)


def available_cores() -> int:
    """The cores that this process may run on, which is what a SLURM job is given."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def limit_threads(cores: int) -> None:
    """Stages run one after another, so each library may use all the cores."""
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(cores)), TF_NUM_INTEROP_THREADS="1")
