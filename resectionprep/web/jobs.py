"""The queue. Jobs run one at a time, each in a process of its own so that it can be cancelled."""

import json
import logging
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Condition, Thread

from resectionprep.bids import derivatives
from resectionprep.cavity.networks import open_model
from resectionprep.errors import UsageError, as_user_error
from resectionprep.parcellation import antspynet
from resectionprep.web import corrections
from resectionprep.web.cases import ABANDONED_S, CANCELLED, DONE, FAILED, QUEUED, RUNNING, Case, Store, remove

log = logging.getLogger(__name__)

_SWEEP_S = 300  # How often an idle app looks for abandoned uploads.


def _failure(case: Case, code: int) -> str:
    if error := case.job_state().get("error"):
        return case.in_users_words(error)
    if code < 0:
        return "The job was ended from outside, which mostly means that the computer ran out of memory."
    return "The job met an unexpected error. Its log has the details."


class Jobs:
    """The queue is the cases that are `busy`, so after a restart it goes on where it was."""

    def __init__(self, store: Store, nprocs: int | None, cavity_model: Path | None, antspynet_dir: Path | None):
        if cavity_model:
            open_model(cavity_model)
        if antspynet_dir:
            antspynet.require(antspynet_dir)
        self.store, self.antspynet_dir = store, antspynet_dir
        self._shared = {"nprocs": nprocs, "cavity_model": cavity_model}
        self._changed = Condition(store.lock)
        self._running: dict[str, subprocess.Popen] = {}

    def start(self) -> None:
        Thread(target=self._work, daemon=True).start()

    def waiting(self) -> list[Case]:
        return sorted((case for case in self.store.cases() if case.busy), key=lambda case: case.queued)

    def submit(self, case: Case) -> None:
        with self._changed:
            case.log.write_text("")
            case.job_file.unlink(missing_ok=True)
            case.update(status=QUEUED, queued=time.time(), error="")
            self._changed.notify()

    def cancel(self, case: Case) -> None:
        with self._changed:
            if process := self._running.pop(case.id, None):
                process.kill()
                process.wait()
            if case.busy:
                case.update(status=CANCELLED)

    def arguments(self, case: Case) -> dict:
        """The keywords for `process_scan`."""
        given = {role: case.input(role) for role in case.inputs}
        return self._shared | {
            "postop": given["postop"],
            "preop": given.get("preop"),
            "mask": case.draft if case.draft.exists() else given.get("mask"),
            "freesurfer_labels": given.get("labels"),
            "antspynet_dir": self.antspynet_dir if case.options["parcellation"] == "antspynet" else None,
            "registration": case.options["registration"],
            "one_cavity": case.options["one_cavity"],
            "participant_label": case.label,
            "out_dir": case.folder / "unfinished",
            "work_dir": case.folder / "work",
            "viewer": True,
        }

    def _launch(self, case: Case) -> subprocess.Popen:
        if case.options["parcellation"] == "antspynet" and not self.antspynet_dir:
            raise UsageError("This case uses ANTsPyNet's regions: start the app with --antspynet-dir.")
        remove(case.folder / "unfinished")
        if case.results and (stages := case.results / derivatives.STAGES).exists():
            shutil.copytree(stages, case.folder / "unfinished" / derivatives.STAGES)
        case.update(status=RUNNING)
        with case.log.open("wb") as said:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "resectionprep.web.job"],
                stdin=subprocess.PIPE,
                stdout=said,
                stderr=said,
                text=True,
                start_new_session=True,
            )
        print(json.dumps(self.arguments(case) | {"state": case.job_file}, default=str), file=process.stdin, flush=True)
        return process

    def _finish(self, case: Case, code: int) -> None:
        remove(case.folder / "work")  # It holds whole heads. A killed job could not have removed a temporary folder.
        if code:
            case.update(status=FAILED, error=_failure(case, code))
            return
        if case.draft.exists():
            corrections.adopt(self.store, case, case.folder / "unfinished")
        else:
            remove(case.original)
            (case.folder / "unfinished").rename(case.original)
        case.update(status=DONE, revision=case.revision + 1)

    def _run_next(self) -> None:
        with self._changed:
            self.store.drop_uploads(ABANDONED_S)
            if not (waiting := self._changed.wait_for(self.waiting, _SWEEP_S)):
                return
            case = waiting[0]
            with self._failing(case):
                self._running[case.id] = self._launch(case)
            process = self._running.get(case.id)
        if process:
            with process:  # Closes its input, which would end it, so only after the wait.
                code = process.wait()
            with self._changed, self._failing(case):
                if self._running.pop(case.id, None):  # Or else it was cancelled.
                    self._finish(case, code)

    @contextmanager
    def _failing(self, case: Case) -> Iterator[None]:
        """An error fails the case, and leaves the queue running."""
        try:
            yield
        except Exception as error:
            log.debug("A job failed", exc_info=True)
            case.update(status=FAILED, error=case.in_users_words(as_user_error(error)))

    def _work(self) -> None:
        while True:
            try:
                self._run_next()
            except OSError as error:  # Not even the failure could be noted: the disk is full.
                log.error("%s", as_user_error(error))
                time.sleep(10)
