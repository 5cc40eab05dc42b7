"""The queue. Subjects run one at a time, in a process of their own so that a job can be cancelled."""

import json
import logging
import multiprocessing
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from threading import Condition, Thread

from resectionprep.bids.records import Record
from resectionprep.bids.settings import Settings
from resectionprep.errors import UserError, as_user_error
from resectionprep.runner.events import Measured, Progress
from resectionprep.system.files import remove, write_json
from resectionprep.system.resources import environment
from resectionprep.web import worker
from resectionprep.web.study import Study

log = logging.getLogger(__name__)

_KILLED = "The job was ended from outside, which mostly means that the computer ran out of memory."


class Jobs:
    """The labels that wait are kept in `folder`, so that a queue which is kept there goes on after a restart.

    `settings_for` gives a label's settings; with None, it is run as it was last run.
    """

    def __init__(
        self,
        study: Study,
        folder: Path,
        nprocs: int | None = None,
        settings_for: Callable[[str], Settings | None] = lambda _: None,
    ):
        self.study, self.folder, self.nprocs, self.settings_for = study, folder, nprocs, settings_for
        self._changed, self._file, self._stopped = Condition(), folder / "queue.json", False
        self._waiting: list[str] = []
        with suppress(OSError, ValueError):
            self._waiting = json.loads(self._file.read_bytes())
        self._running: Progress | None = None
        self._measured: dict[str, Measured] = {}
        self._worker: tuple[BaseProcess, Connection] | None = None

    def start(self) -> None:
        Thread(target=self._work, daemon=True).start()

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._kill()

    @property
    def queue(self) -> list[str]:
        """The label that is being worked on, then those that wait."""
        with self._changed:
            return list(dict.fromkeys([self._running.label, *self._waiting] if self._running else self._waiting))

    def activities(self, label: str) -> list[tuple[str, str]]:
        """Each activity of a label's job, with "done", "now" or "later"."""
        if not (running := self._running) or running.label != label:
            return [("Starting", "later")]
        coming = [(title, "later" if number else "now") for number, title in enumerate(running.to_come)]
        return [(title, "done") for title in running.done] + coming

    def measured(self, label: str, session: str) -> Measured | None:
        """The numbers that the running job has for a session, unless another correction is waiting behind it."""
        with self._changed:
            current = self._running and self._running.label == label and label not in self._waiting
            return self._measured.get(session) if current else None

    def log_of(self, label: str) -> Path:
        return self.folder / f"sub-{label}.log"

    def submit(self, label: str, first: bool = False) -> None:
        with self._changed:
            others = [other for other in self._waiting if other != label]
            self._waiting = [label, *others] if first else [*others, label]
            write_json(self._file, self.queue)
            self._changed.notify()

    def cancel(self, label: str) -> None:
        with self._changed:
            self._waiting = [other for other in self._waiting if other != label]
            if self._running and self._running.label == label:
                self._kill()
                self._running = None
            write_json(self._file, self.queue)

    def _kill(self) -> None:
        """End the worker, but never while it puts results in place."""
        if self._worker:
            (process, _), self._worker = self._worker, None
            record = self._running and Record(self.study.out_dir, self._running.label)
            with record.locked() if record else nullcontext():
                process.kill()
                process.join()
            remove(self.folder / "work")

    def _connection(self) -> Connection:
        if self._worker and not self._worker[0].is_alive():
            self._kill()
        if not self._worker:
            remove(scratch := self.folder / "work")
            scratch.mkdir(parents=True)
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            process = context.Process(target=worker.serve, args=(self.study, self.nprocs, scratch, theirs), daemon=True)
            # Otherwise each large array is mapped and zeroed anew, which takes a good part of a correction's time.
            with environment("MALLOC_MMAP_THRESHOLD_", str(2**28)), environment("MALLOC_TRIM_THRESHOLD_", str(2**29)):
                process.start()
            theirs.close()
            self._worker = process, ours
        return self._worker[1]

    def _run(self, label: str, connection: Connection) -> str | None:
        """Returns an error that the worker could not note itself."""
        try:
            Record(self.study.out_dir, label).clear_error()
            connection.send((label, self.settings_for(label), self.log_of(label)))
            while event := connection.recv():
                with self._changed:
                    if isinstance(event, Measured):
                        self._measured[event.session] = event
                    elif self._running:
                        self._running = event
        except (EOFError, ConnectionError):
            return _KILLED
        except (UserError, ValueError) as error:
            return str(error)
        return None

    def _run_next(self) -> None:
        with self._changed:
            if not self._stopped:
                self._connection()  # Early, so that it has loaded the libraries when the first job comes.
            self._changed.wait_for(lambda: self._waiting and not self._stopped)
            connection, label = self._connection(), self._waiting.pop(0)
            self._running, self._measured = Progress(label, (), ("Starting",)), {}
        error = self._run(label, connection)
        with self._changed:
            cancelled, self._running = self._stopped or not self._running, None
            if not cancelled:
                write_json(self._file, self.queue)
                if error:
                    Record(self.study.out_dir, label).fail(error)

    def _work(self) -> None:
        while True:
            try:
                self._run_next()
            except (OSError, ValueError) as error:  # Not even the failure could be noted, as on a full disk.
                log.error("%s", as_user_error(error))
                self._running = None
                time.sleep(2)
