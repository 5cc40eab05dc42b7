"""Cases on disk. All that the app knows is here, so it survives a reload and a restart."""

import json
import re
import secrets
import shutil
import time
import unicodedata
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from threading import RLock
from typing import get_origin, get_type_hints

from filelock import Timeout

from resectionprep.bids import derivatives
from resectionprep.errors import UsageError
from resectionprep.system.files import locked, write_json

FORMAT_VERSION = 1
UPLOADING, QUEUED, RUNNING, DONE, FAILED, CANCELLED = "uploading", "queued", "running", "done", "failed", "cancelled"
DAMAGED = "damaged"  # Never stored: the case's own record cannot be read.
ABANDONED_S = 3600


def remove(*folders: Path) -> None:
    for folder in folders:
        with suppress(FileNotFoundError):
            shutil.rmtree(folder)


@dataclass
class Case:
    """One patient's scans and results.

    `revision` counts the changes of the mask and of the results. By role, `received` has the number and bytes of the
    uploaded files, and `inputs` the path of the checked image.
    """

    folder: Path
    name: str
    label: str
    options: dict
    created: float = field(default_factory=time.time)
    queued: float = 0.0
    status: str = UPLOADING
    error: str = ""
    revision: int = 0
    received: dict[str, tuple[int, int]] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> "Case":
        """One whose record cannot be read is `DAMAGED`, and keeps the label that its results have."""
        with suppress(OSError, ValueError, TypeError):
            case = cls(folder, **json.loads((folder / "case.json").read_bytes()))
            kinds = get_type_hints(cls).items()
            if all(isinstance(getattr(case, name), get_origin(kind) or kind) for name, kind in kinds):
                return case
        label = next((path.name.removeprefix("sub-") for path in folder.glob("*/sub-*/")), "")
        error = "Its record, case.json, is missing or cannot be read."
        return cls(folder, label or folder.name, label, {}, folder.stat().st_mtime, status=DAMAGED, error=error)

    def update(self, **changes: object) -> None:
        vars(self).update(changes)
        write_json(self.folder / "case.json", {key: value for key, value in vars(self).items() if key != "folder"})

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def busy(self) -> bool:
        return self.status in (QUEUED, RUNNING)

    @property
    def original(self) -> Path:
        """The results of the first mask, automatic or uploaded. No correction touches them."""
        return self.folder / "original"

    @property
    def corrected(self) -> Path:
        return self.folder / "corrected"

    @property
    def results(self) -> Path | None:
        return next((folder for folder in (self.corrected, self.original) if folder.exists()), None)

    @property
    def draft(self) -> Path:
        """A corrected mask that has no results yet."""
        return self.folder / "corrected_mask.nii.gz"

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"

    @property
    def review(self) -> Path:
        return self.folder / "review.json"

    @property
    def ratings(self) -> Path:
        return self.folder / "ratings.json"

    @property
    def job_file(self) -> Path:
        return self.folder / "job.json"

    def job_state(self) -> dict:
        """What its job last reported: the activities that are `done` and `to_come`, or an `error`."""
        return json.loads(self.job_file.read_bytes()) if self.job_file.exists() else {}

    def activities(self) -> list[tuple[str, str]]:
        """Each activity of its job, with "done", "now" or "later"."""
        state, first = self.job_state(), "now" if self.status == RUNNING else "later"
        coming = [(title, "later" if n else first) for n, title in enumerate(state.get("to_come", ["Starting"]))]
        return [(title, "done") for title in state.get("done", ())] + coming

    def said(self) -> str:
        """The log of its last job."""
        return self.log.read_text(encoding="utf-8", errors="replace") if self.log.exists() else ""

    def input(self, role: str) -> Path:
        return self.folder / self.inputs[role]

    def output(self, name: str, root: Path | None = None) -> Path:
        return derivatives.path_of(root or self.results or self.original, self.label, "postop", name)

    def in_users_words(self, message: object) -> str:
        """A message with the names of the user's files in place of the paths of our copies."""
        return re.sub(re.escape(str(self.folder)) + r"/(\w+/)*", "", str(message))


@dataclass(frozen=True)
class Store:
    """The folder of cases. Whoever changes a case holds `lock`, and reads the case after taking it."""

    root: Path
    lock: RLock = field(default_factory=RLock)

    @classmethod
    @contextmanager
    def open(cls, root: Path) -> Iterator["Store"]:
        store, marker = cls(root), root / "resectionprep-gui.json"
        root.mkdir(parents=True, exist_ok=True)
        if not marker.exists():
            if any(root.iterdir()):
                raise UsageError(f"{root} holds something else. Give --cases-dir a folder of its own.")
            write_json(marker, {derivatives.FORMAT_KEY: FORMAT_VERSION})
        with suppress(ValueError, LookupError, TypeError):  # A damaged marker must not lock anyone out.
            if json.loads(marker.read_bytes())[derivatives.FORMAT_KEY] > FORMAT_VERSION:
                raise UsageError(f"{root} was written by a newer resectionprep: upgrade.")
        root.chmod(0o700)
        held = ExitStack()
        try:
            held.enter_context(locked(root / ".lock", blocking=False))
        except Timeout as error:
            raise UsageError(f"The app is already running. Open {store.link_page} in your browser.") from error
        with held:
            store.drop_uploads(0)
            try:
                yield store
            finally:
                store.link_page.unlink(missing_ok=True)

    @property
    def link_page(self) -> Path:
        return self.root / "open.html"

    @property
    def training(self) -> Path:
        return self.root / "training"

    def _all(self) -> list[Case]:
        with self.lock:
            return [Case.read(folder) for folder in self.root.glob("cases/*/")]

    def cases(self) -> list[Case]:
        """Newest first."""
        return sorted((case for case in self._all() if case.status != UPLOADING), key=lambda case: -case.created)

    def uploads(self) -> list[Case]:
        """The cases whose files are still being copied or checked."""
        return [case for case in self._all() if case.status == UPLOADING]

    def find(self, case_id: str) -> Case | None:
        with self.lock:
            return next((Case.read(folder) for folder in self.root.glob("cases/*/") if folder.name == case_id), None)

    def drop_uploads(self, idle_s: float) -> None:
        """Remove what is left of uploads that never finished, and have had no file for so long."""
        with self.lock:
            for case in self.uploads():
                if time.time() - (case.folder / "case.json").stat().st_mtime >= idle_s:
                    remove(case.folder)

    def create(self, name: str, options: dict) -> Case:
        """The label, which is in file names and the PDF, is the name's letters and digits, and no other case's."""
        with self.lock:
            taken = {case.label.lower() for case in self._all()}
            taken |= {folder.name.removeprefix("sub-").lower() for folder in self.training.glob("sub-*")}
            name = name or next(f"Case {n}" for n in count(len(taken) + 1) if f"case{n}" not in taken)
            plain = re.sub("[^A-Za-z0-9]", "", unicodedata.normalize("NFKD", name.removeprefix("sub-")))[:30] or "Case"
            labels = (plain + f"v{n}" * (n > 1) for n in count(1))
            label = next(label for label in labels if label.lower() not in taken)
            case = Case(self.root / "cases" / secrets.token_hex(6), name, label, options)
            case.update()
            return case
