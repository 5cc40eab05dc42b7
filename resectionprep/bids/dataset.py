"""Finding a subject's scans in a BIDS data set. No session is ever guessed."""

import json
import logging
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote

from resectionprep.bids.chronology import UNIT, in_order, scan_dates
from resectionprep.bids.operations import Roles, by_dates, surgery_dates
from resectionprep.bids.scan_choice import choose
from resectionprep.bids.scans_table import LABEL
from resectionprep.errors import BadDataError, InvalidDatasetError, NoPostopError, NothingMatchedError, UsageError
from resectionprep.system.files import entities, require_file

log = logging.getLogger(__name__)

_OTHER_CONTRASTS = ("FLAIR", "T2w", "CT", "ct")
_SURGERY = r"(op|operative|operation|surg|surgery|surgical|resection)"
_TIME = rf"\d+{UNIT}?"
_PREOP = re.compile(rf"pre{_SURGERY}?({_TIME})?", re.IGNORECASE)
_POSTOP = re.compile(rf"({_TIME})?post{_SURGERY}?({_TIME})?", re.IGNORECASE)


@dataclass(frozen=True)
class Scan:
    """The T1w that stands for a session, the `uri` that sidecars know it by, and how many the session had.

    `unreadable` names those of them that could not be considered. A scan from a table may have a `title` for reports,
    and a user's `mask` of the cavity.
    """

    session: str
    path: Path
    uri: str
    candidates: int = 1
    unreadable: tuple[str, ...] = ()
    title: str = ""
    mask: Path | None = None

    @property
    def name(self) -> str:
        return self.title or unquote(self.uri.rpartition("/")[2])


@dataclass(frozen=True)
class Subject:
    """`postops` are in order of time, if that is known. `notes` tell the user of scans that are not used.

    `operation` and `previous` are those of `Roles`, with scans for sessions.
    """

    label: str
    preop: Scan | None
    postops: tuple[Scan, ...]
    notes: tuple[str, ...] = ()
    unused_sessions: tuple[str, ...] = ()
    operation: dict[str, int] = field(default_factory=dict)
    previous: dict[str, Scan] = field(default_factory=dict)

    @classmethod
    def of(
        cls, label: str, preop: Scan | None, postops: list[str], roles: Roles, scan: Callable[[str], Scan]
    ) -> "Subject":
        """`scan` finds that of a session after the first operation."""
        previous = {session: roles.previous[session] for session in postops if session in roles.previous}
        scans = {session: scan(session) for session in dict.fromkeys((*postops, *previous.values()))}
        earlier = {session: scans[before] for session, before in previous.items()}
        return cls(label, preop, tuple(map(scans.__getitem__, postops)), operation=roles.operation, previous=earlier)


@dataclass(frozen=True)
class Selection:
    """The user's word on sessions, pybids filters under t1w, preop and postop, a second data set, and two tables."""

    preop_session: str | None = None
    postop_sessions: tuple[str, ...] = ()
    ignore_preop: bool = False
    filters: dict[str, dict] = field(default_factory=dict)
    preop_bids_dir: Path | None = None
    scans_table: Path | None = None
    surgery_table: Path | None = None

    def is_postop(self, session: str) -> bool:
        if self.postop_sessions:
            return session in self.postop_sessions
        return bool(_POSTOP.fullmatch(session)) and session != self.preop_session

    def is_preop(self, session: str) -> bool:
        return session == self.preop_session if self.preop_session else bool(_PREOP.fullmatch(session))


def read_filters(path: Path) -> dict[str, dict]:
    try:
        filters = {key.lower(): dict(value) for key, value in json.loads(path.read_bytes()).items()}
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise UsageError(f"{path} is not a JSON object of BIDS filters: {error}") from error
    if not filters.keys() & {"t1w", "preop", "postop"}:
        raise UsageError(f"{path} has none of the keys t1w, preop and postop.")
    return filters


def subject_labels(root: Path, wanted: list[str]) -> list[str]:
    """The labels in `wanted`, with or without `sub-`; every subject if that is empty."""
    if (description := root / "dataset_description.json").is_symlink():
        require_file(description)
    if not description.is_file():
        raise InvalidDatasetError(f"{root} is not a BIDS data set: it has no dataset_description.json.")
    labels = [label.removeprefix("sub-") for label in wanted]
    labels = labels or sorted(path.name.removeprefix("sub-") for path in root.glob("sub-*") if path.is_dir())
    if not labels:
        raise NothingMatchedError(f"{root} has no sub-* folders.")
    return list(dict.fromkeys(labels))


def sort_sessions(found: list[str], selection: Selection) -> tuple[str | None, list[str]]:
    """The pre-op session, if any, and the post-op sessions among those `found`."""
    listed = f"Sessions with a T1w: {', '.join(found)}."
    if selection.preop_session in selection.postop_sessions:
        raise UsageError(f"Session {selection.preop_session} cannot be both pre-op and post-op.")
    if not (postops := list(filter(selection.is_postop, found))):
        raise NothingMatchedError(
            f"No post-op session. {listed} Name the sessions with --postop-session and --preop-session."
        )
    if selection.ignore_preop:
        return None, postops
    others = [label for label in found if label not in postops]
    if selection.preop_session in others:
        return selection.preop_session, postops
    others = [label for label in others if not _POSTOP.fullmatch(label)]
    preops = [] if selection.preop_session else [label for label in others if _PREOP.fullmatch(label)]
    if len(preops) > 1 or (others and not preops):
        raise NothingMatchedError(
            f"It is not clear which session is pre-op. {listed} Name it with --preop-session, "
            "or do without it with --ignore preop."
        )
    return (preops[0] if preops else None), postops


def _images(root: Path, label: str) -> dict[str, list[str]]:
    """The kinds of image (T1w, FLAIR...) that each of a subject's sessions has; "" stands for no session."""
    kinds: dict[str, set[str]] = {}
    folder = root / f"sub-{label}"
    for path in (*folder.glob("[!.]*.nii*"), *folder.glob("*/[!.]*.nii*"), *folder.glob("*/*/[!.]*.nii*")):
        first = path.relative_to(folder).parts[0]
        session = first.removeprefix("ses-") if first.startswith("ses-") else ""
        kinds.setdefault(session, set()).add(path.name.partition(".")[0].rpartition("_")[2])
    return {session: sorted(kinds[session]) for session in sorted(kinds)}


def has_postop(root: Path, label: str, selection: Selection) -> bool | None:
    """Whether a subject has a post-op scan of any kind; None if that is not known, as of a session labelled 02."""
    sessions = _images(root, label)
    if any(map(selection.is_postop, sessions)):
        return True
    if (operated := surgery_dates(selection.surgery_table, label)) and not selection.postop_sessions:
        dates = scan_dates(root, label, list(filter(None, sessions)))
        if dates and all(time and time.date() < min(operated) for time in dates):
            return False
    unknown = [session for session, kinds in sessions.items() if "T1w" in kinds and not selection.is_preop(session)]
    return None if not (root / f"sub-{label}").is_dir() or (unknown and not selection.postop_sessions) else False


class Index:
    """One subject's T1w scans in one data set, which sidecars call `link`. No other subject is looked at."""

    def __init__(
        self, root: Path, label: str, filters: dict[str, dict], link: str = "raw", masked: Collection[str] = ()
    ):
        from bids.layout import BIDSLayout, BIDSLayoutIndexer

        if not (re.fullmatch(LABEL, label) and (root / f"sub-{label}").is_dir()):
            raise NothingMatchedError(f"{root} has no subject with the label {label} (labels are letters and digits).")
        ignore = [re.compile(rf"^/(?!sub-{re.escape(label)}(/|$))"), re.compile(r"/\.")]
        indexer = BIDSLayoutIndexer(validate=False, index_metadata=False, ignore=ignore)
        self.root, self.label, self.filters, self.link = root, label, filters, link
        self.masked = masked
        self.layout = BIDSLayout(root, validate=False, indexer=indexer)

    def t1ws(self, *keys: str) -> dict[str, list[Path]]:
        """The scans that pass these filters, by session; "" stands for none."""
        from bids.layout import Query

        query = {name: value for key in ("t1w", *keys) for name, value in self.filters.get(key, {}).items()}
        query = {name: Query.NONE if v is None else Query.ANY if v == "*" else v for name, v in query.items()}
        try:
            files = self.layout.get(**{"suffix": "T1w", "datatype": "anat", "extension": [".nii", ".nii.gz"]} | query)
        except ValueError as error:
            raise UsageError(f"The BIDS filter {query} cannot be used: {error}") from error
        sessions: dict[str, list[Path]] = {}
        for path in (Path(file.path) for file in files):
            folders = path.relative_to(self.root).parts[:-2]
            named = re.fullmatch(rf"sub-{LABEL}(?:/ses-({LABEL}))?", "/".join(folders))
            if named and entities(path.name).get("part", "mag") == "mag":
                if not path.name.startswith("_".join(folders) + "_"):
                    raise BadDataError(f"{path} is named for another subject or session than its folder's.")
                sessions.setdefault(named[1] or "", []).append(path)
        return sessions

    def others(self, session: str) -> list[Path]:
        """The scans that can stand for a session that has a user's mask, and no T1w at all."""
        folder = self.root / f"sub-{self.label}/ses-{session}"
        if session not in self.masked or any(folder.glob("anat/sub-*_T1w.nii*")):
            return []
        return next(filter(None, (sorted(folder.glob(f"*/sub-*_{kind}.nii*")) for kind in _OTHER_CONTRASTS)), [])

    def scan(self, role: str, session: str) -> Scan:
        if not (paths := self.t1ws(role).get(session) or self.others(session)):
            raise NothingMatchedError(f"No T1w of session {session} passes the BIDS filter for {role}.")
        path, unreadable = choose(paths)
        if len(paths) > 1:
            log.info("sub-%s: of %d T1w files, %s is used", self.label, len(paths), path.name)
        uri = f"bids:{self.link}:{path.relative_to(self.root).as_posix()}"
        return Scan(session, path, uri, len(paths), tuple(other.name for other in unreadable))


def _without_t1w(root: Path, label: str, found: list[str]) -> dict[str, str]:
    """For each session with images that is not among those `found`: why it is not."""
    return {
        session: f"No T1w of ses-{session} is a magnitude image in anat/ that passes the filters."
        if "T1w" in kinds
        else f"ses-{session} has no T1w, only {', '.join(kinds)}."
        for session, kinds in _images(root, label).items()
        if session and session not in found
    }


def _roles(root: Path, label: str, found: list[str], selection: Selection) -> Roles:
    """By the date of surgery if that is given, and no session is named; else by the sessions' labels."""
    operated = surgery_dates(selection.surgery_table, label)
    dates = dict(zip(found, scan_dates(root, label, found), strict=True)) if operated else {}
    if any(dates.values()) and not (selection.preop_session or selection.postop_sessions):
        named = {s: selection.is_postop(s) for s in found if selection.is_postop(s) or selection.is_preop(s)}
        roles = by_dates(dates, operated, named)
        return Roles(None, roles.postops, roles.operation) if selection.ignore_preop else roles
    preop, postops = sort_sessions(found, selection)
    return Roles(preop, tuple(in_order(root, label, postops, selection.postop_sessions) or postops))


def find_subject(root: Path, label: str, selection: Selection, masked: Collection[str] = ()) -> Subject:
    """Pick a T1w for the pre-op session and for each post-op one. A `masked` one may have another contrast."""
    after = before = Index(root, label, selection.filters, masked=masked)
    found = sorted(filter(None, {*after.t1ws(), *filter(after.others, masked)}))
    if has_postop(root, label, selection) is False:
        asked = f" Asked for: {', '.join(selection.postop_sessions)}." * bool(selection.postop_sessions)
        raise NoPostopError(f"No post-op scan.{asked} Sessions with a T1w: {', '.join(found) or 'none'}.")
    lacking = _without_t1w(root, label, found)
    notes = [why for session, why in lacking.items() if selection.is_postop(session)]
    if notes and not any(map(selection.is_postop, found)):
        raise NothingMatchedError(
            f"{' '.join(notes)} The cavity is found on a T1-weighted scan; for a FLAIR, T2w or CT, give a mask."
        )
    if not found:
        raise NothingMatchedError(f"No T1w scan matches sub-{label}/ses-*/anat/*_T1w.nii[.gz] and the filters.")
    other = None if selection.ignore_preop else selection.preop_bids_dir
    roles = _roles(root, label, found, replace(selection, ignore_preop=True) if other else selection)
    preop, postops = roles.preop, list(roles.postops)
    if other and (other / f"sub-{label}").is_dir():
        before = Index(other, label, selection.filters, "preop")
        preop = only_preop(sorted(before.t1ws()), selection.preop_session)
        if preop in postops:
            raise UsageError(f"Session {preop} cannot be both pre-op and post-op.")
    elif other:
        log.warning("sub-%s is not in %s, so it has no pre-op scan", label, other)
    if unused := [session for session in found if session not in (preop, *postops)]:
        log.info("sub-%s: sessions not used: %s", label, ", ".join(unused))
    earlier = None if preop is None else replace(before.scan("preop", preop), session=preop or "preop")
    if earlier is None and not selection.ignore_preop:
        notes += [why for session, why in lacking.items() if selection.is_preop(session)]
    subject = Subject.of(label, earlier, postops, roles, lambda session: after.scan("postop", session))
    for scan in filter(None, (earlier, *subject.postops)):
        notes += [f"{name} cannot be read, so {scan.name} was chosen without it." for name in scan.unreadable]
    return replace(subject, notes=tuple(notes), unused_sessions=tuple(unused))


def only_preop(found: list[str], named: str | None) -> str:
    """The pre-op session of a subject whose post-op scans, if any, are not wanted: the one named, or the only one."""
    likely = [label for label in found if label == named] if named else [s for s in found if _PREOP.fullmatch(s)]
    if not (likely or named):
        likely = [label for label in found if not _POSTOP.fullmatch(label)]
    if len(likely) != 1:
        raise NothingMatchedError(
            f"It is not clear which session is pre-op. Sessions with a T1w: {', '.join(found) or 'none'}. "
            "Name it with --preop-session."
        )
    return likely[0]
