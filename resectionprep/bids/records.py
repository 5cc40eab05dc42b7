"""What the output folder knows of each subject, in `logs/sub-<label>.json`, and how results get into it."""

import json
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path

from resectionprep.system.files import atomic, copy, digest, locked, remove_partials, without_folders, write_json
from resectionprep.system.resources import in_parallel

DONE, FAILED, NO_POSTOP = "done", "failed", "no post-op scan"


@dataclass(frozen=True)
class Record:
    """A subject's entry.

    `Status` is `DONE` while the subject has whole results, `Error` says why its latest run gave none, and `Files` has
    the size of each result by its path from the output folder. `Masks` has the SHA-256 of each mask as it was written.
    """

    out_dir: Path
    label: str

    @property
    def path(self) -> Path:
        return self.out_dir / f"logs/sub-{self.label}.json"

    @property
    def page(self) -> Path:
        return self.out_dir / f"sub-{self.label}.html"

    def read(self) -> dict:
        return json.loads(self.path.read_bytes()) if self.path.exists() else {}

    def is_current(self, wanted: str) -> bool:
        """Whether a run with this fingerprint has finished, and all its files are still there."""
        entry = self.read()
        if (entry.get("Status"), entry.get("Fingerprint")) != (DONE, wanted):
            return False
        files = {self.out_dir / name: size for name, size in entry["Files"].items()}
        return all(path.exists() and path.stat().st_size == size for path, size in files.items())

    def locked(self) -> AbstractContextManager[None]:
        return locked(self.path.with_name(f".{self.path.stem}.lock"))

    def fail(self, message: str, status: str = FAILED) -> None:
        """Note why a run gave no results. Those of an earlier run stay valid."""
        with self.locked():
            entry = self.read()
            status = DONE if entry.get("Status") == DONE else status
            write_json(self.path, entry | {"Status": status, "Error": without_folders(message)})

    def note_options(self, options: dict | None) -> None:
        """Those of a run that failed, so that the app can try it again. Results keep the options that made them."""
        if self.path.exists():
            with self.locked():
                if (entry := self.read()).get("Status") != DONE:
                    write_json(self.path, entry | {"Options": options})

    def clear_error(self) -> None:
        if "Error" in self.read():
            with self.locked():
                write_json(self.path, {key: value for key, value in self.read().items() if key != "Error"})

    def publish(self, files: dict[Path, Path], outdated: list[Path], entry: dict) -> None:
        """`replace`, under the lock."""
        with self.locked():
            self.replace(files, outdated, entry, {})

    def replace(self, files: dict[Path, Path], outdated: list[Path], entry: dict, meanwhile: dict) -> None:
        """Copy `files`, given as target: source, into the folder and drop the `outdated` ones. Needs the lock.

        Nothing is removed until all the copies are made, so a full disk loses nothing. The page comes last, so a
        subject that has one is complete, and old and new never lie side by side even if the job is killed. A killed
        job leaves `meanwhile` in the record, and no file without its sidecar.
        """
        for target in files:
            remove_partials(target)

        def rank(path: Path) -> tuple[bool, bool]:
            return path != self.page, path.suffix == ".json"

        with ExitStack() as renames:  # These happen in reverse.
            partials = {target: renames.enter_context(atomic(target)) for target in sorted(files, key=rank)}
            in_parallel(lambda target: copy(files[target], partials[target]), files)
            write_json(self.path, self.read() | meanwhile | {"Status": FAILED, "Error": "Interrupted while saving."})
            for path in sorted((*files, *outdated), key=rank):
                path.unlink(missing_ok=True)
        sizes = {path.relative_to(self.out_dir).as_posix(): path.stat().st_size for path in sorted(files)}
        masks = {path.name: digest(path) for path in files if path.name.endswith("_label-resection_mask.nii.gz")}
        masks = self.read().get("Masks", {}) | masks
        write_json(self.path, {"Status": DONE, **entry, "Files": sizes, "Masks": masks})
