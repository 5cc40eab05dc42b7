"""Everything that is settled about a subject before any work starts."""

import logging
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from resectionprep import derivatives
from resectionprep.cavity.expectation import Expectation, read_expectations
from resectionprep.cavity.supplied import checksum, read_mask
from resectionprep.dataset import LABEL, Scan, Subject
from resectionprep.errors import UsageError
from resectionprep.imaging.conform import Source
from resectionprep.parcellation import freesurfer
from resectionprep.remnants.atlas import Atlas, atlas_name, names_file
from resectionprep.remnants.electrodes import Electrodes, find_electrodes
from resectionprep.settings import Settings
from resectionprep.spaces.mni import template_file

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Postop:
    """A post-op scan, and the user's masks for it: the `cavity` on it and the tissue `removed` in pre-op space.

    A diffusion or functional `reference` is from before surgery ("preop"), after it ("postop"), or "either".
    """

    scan: Scan
    cavity: Path | None = None
    removed: Path | None = None
    reference: Path | None = None
    reference_role: str = "either"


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
    template: Path | None = None
    electrodes: tuple[Electrodes, ...] = ()
    expected: Expectation = field(default_factory=Expectation)

    @property
    def needs_template_warp(self) -> bool:
        return bool(self.template) or any(part.in_template for part in (*self.atlases, *self.electrodes))  # type: ignore[attr-defined]


def _ours_unedited(mask: Path) -> bool:
    """Whether we derived this mask from the cavity and nobody has changed it since."""
    try:
        facts = derivatives.facts(mask)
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


def _with_reference(postop: Postop, subject: Subject, given: Path | None) -> Postop:
    """A reference that is named for another subject or post-op session is not this session's."""
    if given is None:
        return postop
    path = Path(str(given).replace("{subject}", subject.label).replace("{session}", postop.scan.session))
    named = dict(re.findall(rf"(?:^|_)(sub|ses)-({LABEL})", path.name))
    others = [scan.session for scan in subject.postops if scan != postop.scan]
    if named.get("sub", subject.label) != subject.label or named.get("ses") in others:
        log.warning("sub-%s ses-%s: %s is not its reference image", subject.label, postop.scan.session, path.name)
        return postop
    Source.open(path)
    if subject.preop is None or named.get("ses") == postop.scan.session:
        return replace(postop, reference=path, reference_role="postop")
    return replace(
        postop, reference=path, reference_role="preop" if named.get("ses") == subject.preop.session else "either"
    )


class Planner:
    """Makes subjects' plans. What they share is read, or refused, once and before any work starts."""

    def __init__(self, settings: Settings, data_sets: tuple[Path, ...] = ()):
        self.settings, self.data_sets = settings, data_sets
        self.template = template_file(settings.templateflow_home) if settings.templateflow_home else None
        self.expectations = read_expectations(settings.surgery_table) if settings.surgery_table else None

    def plan(self, subject: Subject) -> Plan:
        settings, label = self.settings, subject.label
        if self.expectations is not None and label not in self.expectations:
            log.warning("sub-%s is not in the surgery table, so its side and lobe are not checked", label)
        postops = (_postop(subject, scan, settings) for scan in subject.postops)
        postops = (_with_reference(postop, subject, settings.reference_image) for postop in postops)
        plan = Plan(label, subject.preop, tuple(postops), expected=(self.expectations or {}).get(label, Expectation()))
        if settings.segment_only:
            return plan
        labels = None
        if settings.fs_subjects_dir and subject.preop:
            labels = freesurfer.locate(settings.fs_subjects_dir, label, subject.preop.session)
        elif settings.fs_subjects_dir:
            log.warning("sub-%s has no pre-op scan, so the bundled parcellator stands in for FreeSurfer", label)
        atlases = tuple(use for path in settings.atlases if (use := _atlas(path, subject)))
        if len({use.name.lower() for use in atlases}) < len(atlases):
            raise UsageError("Two atlases would share one table name: give each file its own atlas-<Name>.")
        electrodes = tuple(found for root in self.data_sets for found in find_electrodes(root, label))
        return replace(plan, freesurfer_labels=labels, atlases=atlases, template=self.template, electrodes=electrodes)
