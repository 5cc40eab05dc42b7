"""The cores and memory that a job was given. The libraries read their thread counts once, when they are imported."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_THREADS = "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"


def _cgroup_numbers(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these files, for this process's cgroup and each above it that sets a limit there."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents):
                with suppress(OSError, ValueError):  # No such file, or "max".
                    words = " ".join((CGROUPS / controllers / group / name).read_text() for name in names).split()
                    if min(numbers := [int(word) for word in words]) > 0:
                        yield numbers


def available_cores() -> int:
    """The least of what the affinity mask, cgroups and SLURM allow."""
    quotas = [*_cgroup_numbers("", "cpu.max"), *_cgroup_numbers("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    limits = [max(quota // period, 1) for quota, period in quotas]
    if given := os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE"):
        limits.append(int(given))
    return min([*limits, os.process_cpu_count() or 1])


def available_memory_gb() -> float:
    """The least of what the machine has and what cgroups and SLURM allow."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits += [n for (n,) in (*_cgroup_numbers("", "memory.max"), *_cgroup_numbers("memory", "memory.limit_in_bytes"))]
    per_node, per_core = (int(os.environ.get(f"SLURM_MEM_PER_{unit}") or 0) for unit in ("NODE", "CPU"))
    # Memory goes with the cores that SLURM gave on this node, which may be more than one task uses.
    allocated = int(os.environ.get("SLURM_CPUS_ON_NODE") or available_cores())
    if megabytes := per_node or per_core * allocated:
        limits.append(megabytes * 2**20)
    return min(limits) / 2**30


@cache
def processor_has(instructions: str) -> bool:
    """`instructions` is one of the flags in /proc/cpuinfo."""
    processor = Path("/proc/cpuinfo")
    return processor.exists() and instructions in processor.read_text().split()


def limit_threads(cores: int | None = None) -> None:
    """ITK, the networks and `in_parallel` take turns, so each gets all the `cores`. BLAS runs inside them, on one."""
    os.environ.update(
        dict.fromkeys((_THREADS, "TF_NUM_INTRAOP_THREADS"), str(min(cores or available_cores(), available_cores()))),
        **dict.fromkeys(("TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    )


def prefer_onednn(without_training: bool) -> None:
    """TensorFlow leaves oneDNN off on older processors, where it runs the networks twice as fast.

    Without AVX-512 it makes training many times slower, so there it is only for a process `without_training`.
    """
    if without_training or processor_has("avx512f"):
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def threads() -> int:
    return int(os.environ.get(_THREADS, 1))


def in_parallel[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map` on the job's cores, for NumPy and SciPy work. `function` must not call this again."""
    with ThreadPoolExecutor(threads()) as pool:
        return list(pool.map(function, items))


@contextmanager
def environment(name: str, value: str) -> Iterator[None]:
    """Set an environment variable for the length of a block."""
    usual, os.environ[name] = os.environ.get(name), value
    try:
        yield
    finally:
        os.environ.pop(name) if usual is None else os.environ.update({name: usual})
