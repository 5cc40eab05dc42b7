"""Running workflows: in this process, one after another, or through one of Nipype's other plugins."""

import getpass
import glob
import logging
import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, chdir
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from resectionprep.bids.settings import Execution
from resectionprep.errors import UsageError, as_user_error
from resectionprep.runner.events import Listener
from resectionprep.runner.staleness import software_digest
from resectionprep.system.files import locked
from resectionprep.system.resources import available_cores, available_memory_gb, limit_threads

log = logging.getLogger(__name__)

_GRAPHS_AT_ONCE = 200  # Each holds a lock, and so a file, open.
_ON_THIS_MACHINE = ("Linear", "MultiProc")


@dataclass(frozen=True)
class Job:
    """A subject's workflow. The outputs of its last node go to `finish`, and its slow stages are kept in `stages`."""

    label: str
    workflow: Any
    finish: Callable[[dict], None]
    stages: Path | None = None


@dataclass(frozen=True)
class Runner:
    """Where and how graphs run."""

    work_dir: Path | None
    memory_gb: float
    plugin: str
    plugin_args: dict

    @classmethod
    def of(cls, execution: Execution) -> "Runner":
        """Also limits the threads, so this must come before TensorFlow or ANTs is first used."""
        cores = min(execution.nprocs or available_cores(), available_cores())
        memory_gb = min(execution.mem or available_memory_gb(), available_memory_gb())
        plugin, arguments = _read_plugin(execution.use_plugin) if execution.use_plugin else ("Linear", {})
        if plugin not in _ON_THIS_MACHINE:
            if not execution.work_dir:
                raise UsageError(f"The {plugin} plugin needs -w, a work folder that every node of the cluster sees.")
            if glob.escape(str(execution.work_dir)) != str(execution.work_dir):
                raise UsageError(f"Nipype's {plugin} plugin cannot use a work folder with [, * or ? in its path.")
            os.environ.setdefault("LOGNAME", getpass.getuser())  # Nipype's batch plugins name their jobs after it.
        if plugin == "MultiProc":
            arguments = {"n_procs": max(min(cores, int(memory_gb / 2)), 1), "memory_gb": memory_gb} | arguments
        limit_threads(cores if plugin == "Linear" else 1)
        return cls(execution.work_dir, memory_gb if plugin in _ON_THIS_MACHINE else float("inf"), plugin, arguments)

    @property
    def batch(self) -> int:
        """How many graphs to hand over together."""
        return 1 if self.plugin == "Linear" else _GRAPHS_AT_ONCE

    def run(self, jobs: list[Job], listen: Listener = lambda _: None) -> dict[str, Exception]:
        """Run the jobs' workflows together, and return the errors of those that failed, by label."""
        from nipype import Workflow

        from resectionprep.runner.supervisor import SupervisorPlugin

        for name in ("", ".workflow", ".interface", ".utils"):
            logging.getLogger(f"nipype{name}").setLevel(logging.CRITICAL)
        supervisor, whole = SupervisorPlugin(self, jobs, listen), Workflow("all")
        whole.add_nodes([job.workflow for job in jobs])
        try:
            with ExitStack() as stack:
                root = self.work_dir or stack.enter_context(tempfile.TemporaryDirectory(prefix="resectionprep-"))
                folder = whole.base_dir = Path(root).resolve() / f"resectionprep_{software_digest('tle')[:8]}"
                for name in sorted(job.workflow.name for job in jobs):
                    stack.enter_context(locked(folder / f"{name}.lock"))
                stack.enter_context(chdir(folder))
                whole.config["execution"] = {
                    "stop_on_first_crash": len(jobs) == 1,
                    "crashdump_dir": str(folder),
                    "crashfile_format": "txt",
                    "remove_unnecessary_outputs": False,
                    "create_report": False,
                    "check_version": False,
                    "poll_sleep_duration": 0.1 if self.plugin in _ON_THIS_MACHINE else 2,
                    "job_finished_timeout": 60,
                }
                whole.run(supervisor)
        except Exception as error:
            supervisor.errors = dict.fromkeys(supervisor.waiting, error) | supervisor.errors
        # Nipype takes an interrupt within a node for that node's crash, and the next subject would start.
        if any(isinstance(error, KeyboardInterrupt) for error in supervisor.errors.values()):
            raise KeyboardInterrupt
        return {label: as_user_error(error) for label, error in supervisor.errors.items()}


def _read_plugin(path: Path) -> tuple[str, dict]:
    from nipype.pipeline import plugins

    try:
        content = yaml.safe_load(path.read_bytes())
        plugin, arguments = content["plugin"], dict(content.get("plugin_args") or {})
    except (OSError, yaml.YAMLError, KeyError, TypeError, ValueError) as error:
        raise UsageError(f"{path} must be YAML with the keys plugin and plugin_args ({error!r}).") from error
    if not hasattr(plugins, f"{plugin}Plugin") or plugin.endswith("Graph"):
        raise UsageError(
            f"{path}: {plugin} is not a Nipype plugin that waits for its jobs, as SLURM or MultiProc does."
        )
    return plugin, arguments
