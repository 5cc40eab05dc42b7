"""What a run tells its caller as it goes."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

import pandas as pd

from resectionprep.errors import UserError
from resectionprep.qc import SessionResult

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Started:
    """Work on the subject with this `label` has begun."""

    label: str


@dataclass(frozen=True)
class Progress:
    """The activities of a subject's job, in a user's words: those that are `done`, and those `to_come`."""

    label: str
    done: tuple[str, ...]
    to_come: tuple[str, ...]


@dataclass(frozen=True)
class Ended:
    """A subject is the `number`th of `total` to end: with an `error`, with results, or with `reused` ones."""

    label: str
    error: Exception | None
    reused: bool
    number: int
    total: int
    seconds_left: float | None


@dataclass(frozen=True, eq=False)
class Measured:
    """A session's `result` and remnant `table` are known. Its reports are still to come, and nothing is saved yet."""

    label: str
    session: str
    result: SessionResult
    table: pd.DataFrame


type Event = Started | Progress | Measured | Ended
type Listener = Callable[[Event], None]


def log_event(event: Event) -> None:
    """The listener of the commands."""
    match event:
        case Started(label):
            log.info("sub-%s: started", label)
        case Ended(label, Exception() as error):
            log.error("sub-%s failed: %s", label, error, exc_info=None if isinstance(error, UserError) else error)
        case Ended(label, reused=True):
            log.info("sub-%s: already done, from the same inputs and options", label)
    if isinstance(event, Ended) and event.seconds_left:
        left = timedelta(seconds=round(event.seconds_left))
        log.info("%d of %d subjects have ended; about %s left", event.number, event.total, left)


def log_failures(failures: dict[str, Exception], total: int) -> None:
    if failures:
        log.error("%d of %d subjects failed: %s", len(failures), total, ", ".join(failures))
