"""Several subjects at once, in processes that live on from one subject to the next and so load the libraries once."""

import gc
import logging
import multiprocessing
import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from resectionprep.bids.records import Record
from resectionprep.bids.settings import Execution
from resectionprep.errors import UserError
from resectionprep.runner.engine import Runner
from resectionprep.runner.events import Ended, Event, Listener, log_event, log_failures
from resectionprep.runner.subjects import record_failure, subject_gb
from resectionprep.system.resources import threads

# Processes these subjects, and returns the errors of those that failed. It is sent to the workers, so it must pickle.
type Task = Callable[[list[str], Runner, Listener], dict[str, Exception]]

_KILLED = "Its process was ended from outside, which mostly means that memory ran out. Try a smaller --nprocs."
log = logging.getLogger("resectionprep")


def _start(formatters: list[logging.Formatter | None], level: int, scratch: str) -> None:
    def leave_with_the_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=leave_with_the_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers it, and removes the `scratch` folder.
    gc.set_threshold(100_000)
    tempfile.tempdir = scratch
    for formatter in formatters:
        log.addHandler(handler := logging.StreamHandler())
        handler.setFormatter(formatter)
    log.setLevel(level)


def _work(task: Task, label: str, execution: Execution) -> tuple[Exception | None, bool]:
    """A subject's error, and whether it was already done."""
    events = list[Event]()

    def listen(event: Event) -> None:
        events.append(event)
        log_event(event)

    error = task([label], Runner.of(execution), listen).get(label)
    reused = any(isinstance(event, Ended) and event.reused for event in events)
    return (error if error is None or isinstance(error, UserError) else RuntimeError(str(error))), reused


def share_out(
    labels: list[str], task: Task, execution: Execution, out_dir: Path, tensorflow: bool
) -> dict[str, Exception]:
    """Run the `task` on as many subjects at once as there are cores and memory for. A worker's death costs one."""
    runner = Runner.of(execution)
    count = (
        min(threads(), len(labels), int(runner.memory_gb / subject_gb(tensorflow))) if runner.plugin == "Linear" else 1
    )
    if count < 2:
        return task(labels, runner, log_event)
    log.info("Working on %d subjects at once", count)
    context, each = multiprocessing.get_context("spawn"), replace(execution, nprocs=threads() // count)
    formatters, waiting = [handler.formatter for handler in log.handlers], list(reversed(labels))
    running, failures = dict[Future, tuple[str, ProcessPoolExecutor]](), dict[str, Exception]()
    ended, worked, began = 0, 0, time.monotonic()

    def hand_out(pool: ProcessPoolExecutor | None = None) -> None:
        """Each worker is a pool of its own, since one death breaks a whole pool."""
        if waiting:
            pool = pool or stack.enter_context(
                ProcessPoolExecutor(1, context, _start, (formatters, log.level, scratch))
            )
            label = waiting.pop()
            running[pool.submit(_work, task, label, each)] = label, pool

    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="resectionprep-"))
        try:
            for _ in range(count):
                hand_out()
            while running:
                label, pool = running.pop(future := wait(running, return_when=FIRST_COMPLETED).done.pop())
                if died := isinstance(future.exception(), BrokenProcessPool):
                    record_failure(Record(out_dir, label), RuntimeError(_KILLED), {})
                    log.error("sub-%s failed: %s", label, _KILLED)
                error, reused = (RuntimeError(_KILLED), False) if died else future.result()
                hand_out(None if died else pool)
                failures |= {label: error} if error else {}
                ended, worked = ended + 1, worked + (not error and not reused)
                if not error and not reused:  # At first, every worker has had this long for one subject.
                    left = (time.monotonic() - began) / max(worked, count) * (len(labels) - ended)
                    log_event(Ended(label, None, False, ended, len(labels), left))
        finally:
            for worker in multiprocessing.active_children():  # Their libraries take seconds to wind up.
                worker.kill()
    failures = {label: failures[label] for label in labels if label in failures}
    log_failures(failures, len(labels))
    return failures
