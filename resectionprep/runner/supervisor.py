"""Watching over a graph as Nipype runs it: skipping kept stages, reporting progress, and collecting errors."""

from __future__ import annotations

import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import networkx as nx
from nipype.pipeline import plugins

from resectionprep.errors import UserError
from resectionprep.interfaces.tables import Tabulate
from resectionprep.qc import SessionResult
from resectionprep.remnants.table import read_table
from resectionprep.runner import kept
from resectionprep.runner.events import Listener, Measured, Progress
from resectionprep.system.files import read_sidecar
from resectionprep.workflows.base import LAST_NODE

if TYPE_CHECKING:
    from resectionprep.runner.engine import Job, Runner

log = logging.getLogger(__name__)


def _tables_first(graph: nx.DiGraph) -> None:
    """Make all that the remnant tables do not need wait for them, since a reviewer waits for those."""
    tables = [node for node in graph if isinstance(node.interface, Tabulate)]
    later = set(graph).difference(tables, *(nx.ancestors(graph, table) for table in tables))
    graph.add_edges_from([(table, node) for table in tables for node in later if node not in graph[table]], connect=[])


class SupervisorPlugin:
    """A Nipype plugin that hands the graph on to the `runner`'s own plugin.

    Afterwards, `errors` has the first error of each job by label, and `waiting` the labels of jobs that did not end.
    """

    def __init__(self, runner: Runner, jobs: list[Job], listen: Listener):
        self.jobs, self.listen = {job.workflow.name: job for job in jobs}, listen
        self.waiting, self.errors = {job.label for job in jobs}, dict[str, Exception]()
        self.plugin_name, self.plugin_args = runner.plugin, runner.plugin_args | {"status_callback": self._on_status}
        self._activities: dict[str, dict[str, Any]] = {job.label: {} for job in jobs}
        self._ended, self._savings, self._began = set[str](), list[Future](), time.monotonic()

    def _job(self, node: Any) -> Job:
        return self.jobs[node.fullname.split(".")[1]]

    def _archive(self, node: Any) -> Path | None:
        """Where a node's outputs are kept, if they are."""
        folder = self._job(node).stages if getattr(node.interface, "kept", False) else None
        return folder and folder / f"{node.fullname.split('.', 2)[2]}.zip"

    def run(self, graph: nx.DiGraph, config: dict, updatehash: bool = False) -> None:
        self._checksums = kept.add_checksums(graph)
        for node in reversed(list(nx.topological_sort(graph))):
            if node in graph and (archive := self._archive(node)):
                folder = Path(node.output_dir()).with_name(f"{node.name}_kept")
                if outputs := kept.restore(archive, self._checksums[node], folder):
                    kept.skip(graph, node, outputs)
        if self.plugin_name == "Linear":
            _tables_first(graph)
        for node in nx.topological_sort(graph):
            if activity := getattr(node.interface, "activity", ""):  # It lasts until the last of its nodes has ended.
                activities = self._activities[self._job(node).label]
                activities.pop(activity, None)
                activities[activity] = node.fullname
        with ThreadPoolExecutor(1) as self._saver:
            plugin = getattr(plugins, f"{self.plugin_name}Plugin")(plugin_args=self.plugin_args)
            plugin.run(graph, config, updatehash)

    def _on_status(self, node: Any, status: str) -> None:
        job = self._job(node)
        if status == "exception":
            with suppress(OSError, AttributeError, EOFError):  # A killed node leaves no result.
                runtime = node.result.runtime
                self.errors.setdefault(job.label, runtime.get("error") or RuntimeError(runtime.traceback))
        if status != "end":
            return
        log.debug("%6.1f s  %s", time.monotonic() - self._began, node.fullname.partition(".")[2])
        self._ended.add(node.fullname)
        if archive := self._archive(node):
            self._savings.append(
                self._saver.submit(kept.save, node.result.outputs.get(), self._checksums[node], archive)
            )
        if node.fullname in (activities := self._activities[job.label]).values():
            done = tuple(activity for activity, last in activities.items() if last in self._ended)
            self.listen(Progress(job.label, done, tuple(activity for activity in activities if activity not in done)))
        if isinstance(node.interface, Tabulate) and node.inputs.session:
            table, result = read_table(Path(node.result.outputs.table)), read_sidecar(Path(node.inputs.result))
            self.listen(Measured(job.label, node.inputs.session, SessionResult.from_sidecar(result), table))
        if node.fullname.split(".")[2:] == [LAST_NODE]:
            self.waiting.remove(job.label)
            try:
                while self._savings:
                    self._savings.pop().result()
                job.finish(node.result.outputs.get())
            except (OSError, UserError) as error:
                self.errors[job.label] = error
