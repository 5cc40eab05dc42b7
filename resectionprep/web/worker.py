"""The process that runs the app's jobs. It lasts, so that a correction does not wait for the libraries to load."""

import gc
import importlib
import logging
import multiprocessing
import os
import tempfile
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from threading import Thread

from resectionprep.bids.records import Record
from resectionprep.bids.settings import Settings
from resectionprep.errors import UserError, as_user_error
from resectionprep.imaging.template import shipped_template, template_labels
from resectionprep.runner.events import Event, Measured, Progress
from resectionprep.runner.staleness import software_digest
from resectionprep.system.files import entities
from resectionprep.system.resources import limit_threads
from resectionprep.web.study import Study

log = logging.getLogger("resectionprep")


def _end_with_the_app() -> None:
    if app := multiprocessing.parent_process():
        app.join()
        os._exit(1)


def _load_ahead() -> None:
    """What every job needs, and a process keeps."""
    for module in ("ants", "resectionprep.workflows.subject", "resectionprep.runner.supervisor", "bids.layout"):
        importlib.import_module(module)
    _ = software_digest("tle"), shipped_template().outside_mm, template_labels(), entities("sub-01_T1w.nii")


def _run(study: Study, label: str, settings: Settings | None, nprocs: int | None, app: Connection) -> None:
    from resectionprep.runner import again, participants

    def listen(event: Event) -> None:
        if isinstance(event, Progress | Measured):
            app.send(event)

    try:
        if settings:
            participants.prepare(settings, {"raw": study.bids_dir})
        again.run_subject(study.bids_dir, label, *study.options(label, settings), nprocs, listen)
    except Exception as caught:
        error = as_user_error(caught)
        log.error("%s", error, exc_info=None if isinstance(error, UserError) else error)
        Record(study.out_dir, label).fail((str(error).strip() or repr(error)).splitlines()[-1])


def serve(study: Study, nprocs: int | None, scratch: Path, app: Connection) -> None:
    """Take a label, its settings and a log file from the `app`; send the job's events, and None at the end."""
    os.setsid()  # Ctrl-C is the app's, which ends this process when nothing is half written.
    Thread(target=_end_with_the_app, daemon=True).start()
    tempfile.tempdir = str(scratch)  # Work folders hold whole heads, and a killed job cannot remove its own.
    limit_threads(nprocs)
    gc.set_threshold(100_000)
    log.setLevel(logging.DEBUG)
    _load_ahead()
    gc.freeze()
    with suppress(EOFError):
        while True:
            label, settings, log_file = app.recv()
            log.addHandler(handler := logging.FileHandler(log_file, "w", encoding="utf-8"))
            handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)-7s %(message)s", "%H:%M:%S"))
            _run(study, label, settings, nprocs, app)
            log.removeHandler(handler)
            handler.close()
            app.send(None)
