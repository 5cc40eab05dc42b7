"""Folders that training writes to. Each belongs to one request, and is never taken over by another."""

import json
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import Timeout

from resectionprep.errors import UsageError
from resectionprep.networks.folder import UNFINISHED, read_manifest
from resectionprep.system.files import atomic, copy, locked, write_json, write_text

_NOTE = "resectionprep-train keeps checkpoints and patients' whole scans here, and removes them when it has finished.\n"


@dataclass(frozen=True)
class Destination:
    """`request` is all that decides the content. The JSON file `last` holds it as `settings`, and is written last."""

    folder: Path
    request: dict
    last: str = "training.json"

    @property
    def work(self) -> Path:
        return self.folder / UNFINISHED

    @property
    def finished(self) -> bool:
        return (self.folder / self.last).exists()

    def check(self) -> None:
        """Refuse a folder that holds anything but this request's work."""
        records = [path for path in (self.folder / self.last, self.work / "request.json") if path.exists()]
        if not records:
            ours = [self.work] if (self.work / "NOTE.txt").exists() else []
            if self.folder.exists() and (not self.folder.is_dir() or list(self.folder.iterdir()) != ours):
                raise UsageError(f"{self.folder} already holds something else. Give a new folder.")
            return
        try:
            earlier = dict(json.loads(records[0].read_bytes())["settings"])
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{self.folder} already holds something else. Give a new folder.") from error
        if changed := [name for name, value in self.request.items() if earlier.get(name) != value]:
            state = "a finished" if self.finished else "an unfinished"
            raise UsageError(
                f"{self.folder} is from {state} training that differs in: {', '.join(changed)}. "
                "It is not overwritten: give a new folder, or delete this one."
            )

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other jobs out. When the folder is finished, its work goes."""
        self.check()
        write_text(self.work / "NOTE.txt", _NOTE)
        held = ExitStack()
        try:
            held.enter_context(locked(self.work / "lock", blocking=False))
        except Timeout as error:
            raise UsageError(f"Another resectionprep-train is writing to {self.folder}.") from error
        try:
            with held:
                yield
        finally:
            if self.finished:
                shutil.rmtree(self.work)

    def begin(self) -> None:
        """From now on, only this request may go on here."""
        write_json(self.work / "request.json", {"settings": self.request})

    def finish(self, **entries: object) -> None:
        write_json(self.folder / self.last, entries | {"settings": self.request})

    def adopt(self, staged: Path, **entries: object) -> None:
        """Take over the networks of another model folder, and finish with its manifest and these `entries`."""
        manifest = read_manifest(staged)
        for name in manifest["networks"]:
            with atomic(self.folder / f"{name}.npz") as partial:
                copy(staged / f"{name}.npz", partial)
        self.finish(**manifest, **entries)
