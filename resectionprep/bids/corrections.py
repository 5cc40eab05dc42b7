"""Finding people's masks, and telling them from the ones that we made."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from resectionprep.bids import derivatives
from resectionprep.bids.records import Record
from resectionprep.cavity.supplied import checksum, read_mask, read_mask_on
from resectionprep.errors import UsageError, UserError
from resectionprep.imaging.conform import Source
from resectionprep.imaging.masks import on_grid
from resectionprep.system.files import read_sidecar

CORRECTABLE = ("cavity", "removed")
FORMATS = ".nii, .nii.gz, .seg.nrrd or .voi"
# Slicer and MRIcron offer the old name with their own ending added.
_READABLE = r"(\.nii(\.gz)?)?\.(nii|nii\.gz|seg\.nrrd|nrrd|voi)"
_IMAGE = re.compile(r"\.(nii|nrrd|nhdr|voi|mg[hz]|mh[ad]|hdr|mif|mnc|mrb)(\.gz)?$", re.IGNORECASE)
_SCAN = re.compile(r"_(T1w|T2w|FLAIR|PDw|dwi|bold)\.nii(\.gz)?$")


def checksum_on(mask: Path, scan: Path) -> str:
    """The checksum that a mask would have if we saved it for `scan`, whatever its own grid and format."""
    return checksum(on_grid(read_mask_on(mask, scan), Source.open(scan).grid))


@dataclass(frozen=True)
class MaskFiles:
    """The files that stand for one of a session's `CORRECTABLE` masks, in the output folder or a folder like it."""

    root: Path
    subject: str
    session: str
    output: str

    @property
    def path(self) -> Path:
        """Where we write this mask."""
        return derivatives.path_of(self.root, self.subject, self.session, self.output)

    @property
    def files(self) -> list[Path]:
        """Those with the mask's name, in any format that can be read."""
        name = re.compile(re.escape(derivatives.stem(self.subject, self.session, self.output)) + f"(?i:{_READABLE})")
        return sorted(path for path in self.path.parent.glob("*") if name.fullmatch(path.name))

    @property
    def sidecar(self) -> dict:
        """The sidecar, if it is one of ours."""
        try:
            sidecar = read_sidecar(self.path)
        except ValueError:
            return {}
        return sidecar if "VoxelChecksum" in sidecar else {}

    @property
    def was_automatic(self) -> bool:
        """Whether the sidecar is that of a mask that we found or derived, and not of one that we were given."""
        if not (sidecar := self.sidecar):
            return False
        if self.output == "removed":
            return sidecar["Origin"] != "user"
        # The basis is also `user` where only the removed tissue was given. The networks then leave their votes.
        votes = read_sidecar(derivatives.path_of(self.root, self.subject, self.session, "views"))
        return not sidecar["Basis"].startswith("user") or all(votes.get(key) == sidecar[key] for key in ("Basis", "QC"))

    def supplied(self, scan: Path, automatic: Collection[str] = ()) -> Path | None:
        """The file with a person's mask of `scan`. None if there is no file, or only an unedited copy of ours.

        Ours is known by the checksum in its sidecar or, if that was not copied, by one of those in `automatic`.
        """
        files, sidecar = self.files, self.sidecar
        written = {sidecar["VoxelChecksum"]} if sidecar else set(automatic)
        edits: dict[str, Path] = {}
        for file in files:
            if checksum(read_mask(file)) not in written and (placed := checksum_on(file, scan)) not in written:
                edits.setdefault(placed, file)
        if len(edits) > 1:
            first, second, *_ = edits.values()
            raise UsageError(f"{first} and {second.name} are different masks: keep the one that is meant.")
        if edits:
            return next(iter(edits.values()))
        return files[0] if files and sidecar and not self.was_automatic else None

    def current_checksum(self) -> str | None:
        """That of the voxels now at `path`; None if it is missing or cannot be read."""
        try:
            return checksum(Source.open(self.path).read())
        except UserError:
            return None

    def edited_in_place(self) -> bool:
        """Whether `path` holds other voxels than we wrote there, or we never wrote it."""
        return self.current_checksum() not in (None, self.sidecar.get("VoxelChecksum"))

    def unused_edits(self) -> list[Path]:
        """In the output folder: the files that differ from the mask that the session's numbers were made from."""

        def differs(file: Path) -> bool:
            try:
                return checksum_on(file, self.path if self.path.exists() else file) != self.sidecar.get("VoxelChecksum")
            except UserError:
                return True

        return [file for file in self.files if (self.edited_in_place() if file == self.path else differs(file))]


def sessions_with_masks(root: Path, subject: str, outputs: tuple[str, ...] = CORRECTABLE) -> list[str]:
    sessions = (folder.name.removeprefix("ses-") for folder in sorted(root.glob(f"sub-{subject}/ses-*")))
    return [name for name in sessions if any(MaskFiles(root, subject, name, output).files for output in outputs)]


def automatic_checksums(out_dir: Path, subject: str) -> list[str]:
    """Those of every mask that we have made for a subject in this output folder."""
    masks = (MaskFiles(out_dir, subject, s, o) for s in sessions_with_masks(out_dir, subject) for o in CORRECTABLE)
    present = (mask.sidecar["VoxelChecksum"] for mask in masks if mask.was_automatic)
    return sorted({*Record(out_dir, subject).read().get("AutomaticMasks", ()), *present})


def looks_like_a_mask(path: Path) -> bool:
    return bool(_IMAGE.search(path.name)) and not _SCAN.search(path.name) and not path.name.startswith(".")


def stray_masks(root: Path, subject: str, postops: Collection[str]) -> list[Path]:
    """A subject's files that look like masks, and that are neither a mask of one of `postops` nor another result."""
    known = {
        file for name in postops for output in CORRECTABLE for file in MaskFiles(root, subject, name, output).files
    }
    for name in (folder.name.removeprefix("ses-") for folder in root.glob(f"sub-{subject}/ses-*")):
        masks = {derivatives.path_of(root, subject, name, output) for output in CORRECTABLE}
        known |= set(derivatives.named_like_ours(root, subject, name)) - masks
    viewer = root / f"sub-{subject}/viewer"
    files = (*root.glob(f"sub-{subject}_*"), *root.glob(f"sub-{subject}/**/*"))
    return sorted(path for path in files if looks_like_a_mask(path) and path not in known and path.parent != viewer)
