"""Reference masks, as BIDS derivatives or in EPISURG's layout."""

from dataclasses import dataclass
from pathlib import Path

from resectionprep.bids import derivatives
from resectionprep.errors import NothingMatchedError
from resectionprep.system.files import write_json


@dataclass(frozen=True)
class Reference:
    """The true `cavity` of one post-op session, and if known the tissue `removed` and the pre-op `labels`."""

    subject: str
    session: str
    cavity: Path
    removed: Path | None = None
    labels: Path | None = None


def _episurg_masks(root: Path, rater: int) -> list[Path]:
    subjects = root / "subjects" if (root / "subjects").is_dir() else root
    return sorted(subjects.glob(f"sub-*/postop/sub-*_postop-seg-{rater}.nii.gz"))


def is_episurg(root: Path) -> bool:
    return any(root.glob("sub-*/postop")) or any(root.glob("subjects/sub-*/postop"))


def find_references(root: Path, rater: int = 1) -> list[Reference]:
    references = []
    for path in _episurg_masks(root, rater):
        references.append(Reference(path.parts[-3].removeprefix("sub-"), "postop", path))
    for folder in sorted(root.glob("sub-*/ses-*")):
        subject, session = folder.parent.name.removeprefix("sub-"), folder.name.removeprefix("ses-")
        if cavity := derivatives.find(root, subject, session, "cavity"):
            removed = derivatives.find(root, subject, session, "removed")
            references.append(Reference(subject, session, cavity, removed, derivatives.find_labels(root, subject)))
    if not references:
        raise NothingMatchedError(
            f"{root} has no sub-*/ses-*/anat/*_label-resection_mask.nii[.gz] "
            f"and no sub-*/postop/*_postop-seg-{rater}.nii.gz."
        )
    return references


def episurg_as_bids(references: list[Reference], bids_dir: Path) -> None:
    """Make a BIDS data set of links to the scans of these EPISURG subjects."""
    write_json(bids_dir / "dataset_description.json", {"Name": "EPISURG", "BIDSVersion": "1.10.0"})
    for reference in references:
        name = f"sub-{reference.subject}"
        for session in ("preop", "postop"):
            scan = reference.cavity.parents[1] / session / f"{name}_{session}-t1mri-1.nii.gz"
            link = bids_dir / name / f"ses-{session}/anat/{name}_ses-{session}_T1w.nii.gz"
            link.unlink(missing_ok=True)
            if scan.exists():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(scan)
