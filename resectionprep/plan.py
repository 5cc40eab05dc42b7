"""Everything that is settled about a subject before any work starts."""

import json
import logging
import re
from dataclasses import dataclass
from pathlib import Path

from resectionprep import derivatives
from resectionprep.cavity.supplied import checksum, read_mask
from resectionprep.dataset import Scan, Subject
from resectionprep.errors import UsageError
from resectionprep.imaging.conform import Source
from resectionprep.parcellation import freesurfer
from resectionprep.remnants.atlas import Atlas, atlas_name, names_file
from resectionprep.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Postop:
    """A post-op scan, and the user's masks for it: the `cavity` on it and the tissue `removed` in pre-op space."""

    scan: Scan
    cavity: Path | None = None
    removed: Path | None = None


@dataclass(frozen=True)
class AtlasUse:
    name: str
    files: tuple[Path, ...]
    in_template: bool


@dataclass(frozen=True)
class Plan:
    label: str
    preop: Scan | None
    postops: tuple[Postop, ...]
    freesurfer_labels: Path | None = None
    atlases: tuple[AtlasUse, ...] = ()


def _ours_unedited(mask: Path) -> bool:
    """Whether we derived this mask from the cavity and nobody has changed it since."""
    try:
        facts = json.loads(derivatives.sidecar(mask).read_bytes())
        return facts["Origin"] == "registration" and facts["VoxelChecksum"] == checksum(read_mask(mask))
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _postop(subject: Subject, scan: Scan, settings: Settings) -> Postop:
    if settings.cavity_masks is None:
        return Postop(scan)
    cavity, removed = (
        derivatives.find(settings.cavity_masks, subject.label, scan.session, output) for output in ("cavity", "removed")
    )
    # A copy of our outputs with a corrected cavity still holds the pre-op mask of the uncorrected one.
    if removed and cavity and _ours_unedited(removed):
        removed = None
    if removed and (subject.preop is None or settings.segment_only):
        if cavity is None:
            raise UsageError(f"{removed} is in pre-op space, so it needs a full run with the pre-op scan.")
        removed = None
    if not (cavity or removed):
        log.info("sub-%s ses-%s: no mask was supplied, so the networks find it", subject.label, scan.session)
    return Postop(scan, cavity, removed)


def _atlas(given: Path, subject: Subject) -> AtlasUse | None:
    """An atlas as it applies to this subject; None if it is another subject's."""
    path = Path(str(given).replace("{subject}", subject.label))
    owner = re.search(r"(?:^|_)sub-([A-Za-z0-9+]+)", path.name)
    if owner and owner[1] != subject.label:
        return None
    native = bool(owner) or path != given
    if re.search(r"(?:^|_)(tpl|space)-MNI", path.name):
        native = False
    elif native and subject.preop is None:
        log.warning("sub-%s has no pre-op scan, so %s is not used", subject.label, path.name)
        return None
    atlas = Atlas.open(path)
    native = native or (subject.preop is not None and atlas.source.grid.matches(Source.open(subject.preop.path).grid))
    if not native:
        atlas.require_template_space()
    files = (path, names_file(path)) if names_file(path).exists() else (path,)
    return AtlasUse(atlas_name(path), files, in_template=not native)


def make_plan(subject: Subject, settings: Settings) -> Plan:
    postops = tuple(_postop(subject, scan, settings) for scan in subject.postops)
    if settings.segment_only:
        return Plan(subject.label, subject.preop, postops)
    labels = None
    if settings.fs_subjects_dir and subject.preop:
        labels = freesurfer.locate(settings.fs_subjects_dir, subject.label, subject.preop.session)
    elif settings.fs_subjects_dir:
        log.warning("sub-%s has no pre-op scan, so the bundled parcellator stands in for FreeSurfer", subject.label)
    atlases = tuple(use for path in settings.atlases if (use := _atlas(path, subject)))
    if len({use.name.lower() for use in atlases}) < len(atlases):
        raise UsageError("Two atlases would share one table name: give each file its own atlas-<Name>.")
    return Plan(subject.label, subject.preop, postops, labels, atlases)
