"""What the addresses share."""

from dataclasses import dataclass

from flask import abort, current_app, request

from resectionprep.web.cases.store import Store
from resectionprep.web.jobs import Jobs
from resectionprep.web.study import Session, Study

GONE = "There is no such case. It may have been deleted or renamed."


@dataclass(frozen=True)
class Site:
    """What one instance of the app works on. It has a `store` if the study is its own, and takes uploads."""

    study: Study
    jobs: Jobs
    store: Store | None

    def name_of(self, label: str) -> str:
        return self.store.case(label).name if self.store else f"sub-{label}"


def site() -> Site:
    return current_app.extensions["site"]


def label_of(key: str) -> str:
    return site().study.label_of(key) or abort(404, GONE)


def session_or_none(key: str) -> Session | None:
    """The session that a key names; the subject's first, if it names none."""
    wanted = key.partition(".")[2]
    return next((one for one in site().study.sessions(label_of(key)) if wanted in ("", one.name)), None)


def session_of(key: str) -> Session:
    return session_or_none(key) or abort(404, "This case has no results now.")


def choice(name: str, *allowed: str) -> str:
    """A field of the form that was sent; by default the first of its `allowed` values."""
    if (value := request.form.get(name, allowed[0])) not in allowed:
        abort(400, f"{name} must be one of: {', '.join(allowed)}.")
    return value


def text(name: str, longest: int) -> str:
    if len(value := request.form.get(name, "").strip()) > longest:
        abort(400, f"The {name} may have up to {longest:,} characters.")
    return value
