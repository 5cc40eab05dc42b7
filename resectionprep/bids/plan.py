"""Everything that is settled about a subject before any work starts."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path

from resectionprep.bids.corrections import FORMATS, MaskFiles, automatic_checksums, sessions_with_masks, stray_masks
from resectionprep.bids.dataset import Scan, Selection, Subject
from resectionprep.bids.derivatives import REVIEW
from resectionprep.bids.settings import Settings
from resectionprep.bids.subjects import find_subject
from resectionprep.bids.targets import check_patterns, find_targets, find_tracts
from resectionprep.cavity.clicks import Click
from resectionprep.cavity.expectation import Expectation, read_expectations
from resectionprep.errors import BadDataError, MissingInputError, UsageError
from resectionprep.imaging.conform import Source
from resectionprep.parcellation import freesurfer
from resectionprep.qc.review import Review
from resectionprep.registration.mni import template_file
from resectionprep.remnants.atlas import Atlas, atlas_name, named_space, names_file
from resectionprep.remnants.electrodes import Electrodes, find_electrodes
from resectionprep.system.files import entities, without_folders
from resectionprep.targets.lesions import Target
from resectionprep.targets.tracts import Tract

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Postop:
    """A post-op scan, and the user's masks for it: the `cavity` on it and the tissue `removed` in pre-op space.

    A diffusion or functional `reference` is from before surgery ("preop"), after it ("postop"), or "either". A `cavity`
    from the review folder `corrects_ours` unless it takes the place of one that was supplied. After a further
    `operation`, `previous` is the scan before that one.
    """

    scan: Scan
    cavity: Path | None = None
    removed: Path | None = None
    reference: Path | None = None
    reference_role: str = "either"
    reviews: tuple[Review, ...] = ()
    clicks: tuple[Click, ...] = ()
    corrects_ours: bool = False
    operation: int = 1
    previous: Scan | None = None

    @property
    def by_user(self) -> bool:
        return bool(self.cavity or self.removed or self.clicks)


@dataclass(frozen=True)
class AtlasUse:
    name: str
    files: tuple[Path, ...]
    in_template: bool


@dataclass(frozen=True)
class Plan:
    """`notes` say what is not used, or cannot be made. The tables of `unusable_atlases` hold n/a."""

    label: str
    preop: Scan | None
    postops: tuple[Postop, ...]
    freesurfer_labels: Path | None = None
    atlases: tuple[AtlasUse, ...] = ()
    template: Path | None = None
    electrodes: tuple[Electrodes, ...] = ()
    expected: Expectation = field(default_factory=Expectation)
    notes: tuple[str, ...] = ()
    unusable_atlases: tuple[str, ...] = ()
    targets: tuple[Target, ...] = ()
    tracts: tuple[Tract, ...] = ()
    one_operation: bool = False

    def of_operation(self, postop: Postop) -> "Plan":
        """The plan that measures a further operation alone, against the scan before it."""
        alone = Postop(postop.scan, postop.scan.path, reviews=postop.reviews)  # Its mask comes from the main workflow.
        return Plan(self.label, postop.previous, (alone,), one_operation=True)

    @property
    def scans(self) -> list[Scan]:
        later = (scan for postop in self.postops for scan in (postop.scan, postop.previous))
        return list(dict.fromkeys(filter(None, (self.preop, *later))))

    def describe_inputs(self, postop: Postop) -> list[str]:
        """The reports' lines on a session's scans and masks. A loose mask's name may be the patient's."""
        scans = {"Post-op": postop.scan, "Pre-op": self.preop}.items()
        lines = [f"{k} scan: {s.name}" + f" (chosen from {s.candidates})" * (s.candidates > 1) for k, s in scans if s]
        masks = (mask.name for mask in (postop.cavity, postop.removed) if mask)
        return lines + [f"Supplied mask: {name}" for name in masks if name.startswith(f"sub-{self.label}_")]


def _postop(subject: Subject, scan: Scan, settings: Settings, notes: list[str]) -> Postop:
    if settings.cavity_masks is None or (scan.mask and not sessions_with_masks(settings.cavity_masks, subject.label)):
        return Postop(scan, scan.mask)
    automatic = automatic_checksums(settings.out_dir, subject.label)
    after, before = (MaskFiles(settings.cavity_masks, subject.label, scan.session, o) for o in ("cavity", "removed"))
    cavity, removed = after.supplied(scan.path, automatic) or scan.mask, None
    if subject.preop and not settings.segment_only:
        removed = before.supplied(subject.preop.path, automatic)
    elif before.files and (not before.was_automatic or before.unused_edits()):
        message = f"{before.files[0]} is in pre-op space, so it needs a full run with the pre-op scan."
        if not after.files:
            raise UsageError(message)
        notes.append(message)
    if not (cavity or removed):
        why = "the mask is an unedited copy of ours" if after.files else "no mask was supplied"
        log.info("sub-%s ses-%s: %s, so the networks find the cavity", subject.label, scan.session, why)
    return Postop(scan, cavity, removed)


def _stray_notes(subject: Subject, masks: Path) -> list[str]:
    """Name the files that the user may have meant as masks."""
    postops = (*(scan.session for scan in subject.postops), *subject.unused_sessions)
    return [
        f"{path.relative_to(masks)} looks like a mask, but is not used: a mask lies in its post-op session's anat "
        f"folder, and is named sub-X_ses-Y_[space-preop_]label-resection_mask with {FORMATS}."
        for path in stray_masks(masks, subject.label, postops)
    ]


def _atlas(path: Path, subject: Subject, own: bool) -> AtlasUse | None:
    """An atlas as it applies to this subject. One that is the subject's `own` is in pre-op space, unless named MNI."""
    native = own and not named_space(path).startswith("MNI")
    if native and subject.preop is None:
        log.warning("sub-%s has no pre-op scan, so %s is not used", subject.label, path.name)
        return None
    atlas = Atlas.open(path)
    if not any(frame.data.any() for frame in atlas.frames()):
        raise BadDataError(f"{path} is empty.")
    native = native or (subject.preop is not None and atlas.source.grid.matches(Source.open(subject.preop.path).grid))
    if not native:
        atlas.require_template_space()
    files = (path, names_file(path)) if names_file(path).exists() else (path,)
    return AtlasUse(atlas_name(path), files, in_template=not native)


def _atlases(subject: Subject, given: tuple[Path, ...], notes: list[str]) -> tuple[list[AtlasUse], list[str]]:
    """The atlases that apply to a subject, and the names of its own that cannot be used. A shared one must work."""
    usable, unusable = list[AtlasUse](), list[str]()
    for pattern in given:
        path = Path(str(pattern).replace("{subject}", subject.label))
        if (owner := entities(path.name).get("subject")) not in (None, subject.label):
            continue
        own = bool(owner) or path != pattern
        try:
            usable += filter(None, [_atlas(path, subject, own)])
        except (BadDataError, MissingInputError) as error:
            if not own:
                raise
            unusable.append(atlas_name(path))
            notes.append(f"The table of the atlas {unusable[-1]} is n/a: {error}")
    names = [name.lower() for name in (*(use.name for use in usable), *unusable)]
    if len(set(names)) < len(names):
        raise UsageError("Two atlases would share one table name: give each file its own atlas-<Name>.")
    return usable, unusable


def _with_reference(postop: Postop, subject: Subject, given: Path | None, notes: list[str]) -> Postop:
    """A reference that is named for another subject or post-op session is not this session's."""
    if given is None:
        return postop
    path = Path(str(given).replace("{subject}", subject.label).replace("{session}", postop.scan.session))
    named = entities(path.name)
    others = [scan.session for scan in subject.postops if scan != postop.scan]
    if named.get("subject", subject.label) != subject.label or named.get("session") in others:
        log.warning("sub-%s ses-%s: %s is not its reference image", subject.label, postop.scan.session, path.name)
        return postop
    try:
        Source.open(path)
    except (BadDataError, MissingInputError) as error:
        if path == given and "subject" not in named:
            raise
        notes.append(f"Nothing is written on the reference image of ses-{postop.scan.session}: {error}")
        return postop
    if subject.preop is None or named.get("session") == postop.scan.session:
        return replace(postop, reference=path, reference_role="postop")
    return replace(
        postop, reference=path, reference_role="preop" if named.get("session") == subject.preop.session else "either"
    )


class Planner:
    """Makes subjects' plans. What they share is read, or refused, once and before any work starts."""

    def __init__(self, settings: Settings, data_sets: tuple[Path, ...] = ()):
        check_patterns(settings)
        self.settings, self.data_sets = settings, data_sets
        self.template = template_file() if settings.output_spaces else None
        self.expectations = read_expectations(settings.surgery_table) if settings.surgery_table else None

    def find(self, label: str, selection: Selection) -> Subject:
        """A subject's scans in the first data set."""
        folders = filter(None, (self.settings.cavity_masks, self.settings.out_dir / REVIEW))
        masked = {session for folder in folders for session in sessions_with_masks(folder, label, ("cavity",))}
        return find_subject(self.data_sets[0], label, selection, self.settings.out_dir, masked)

    def plan(self, subject: Subject) -> Plan:
        settings, label, notes = self.settings, subject.label, list(subject.notes)
        expected = (
            Expectation() if self.expectations is None else self.expectations.get(label, Expectation(unlisted=True))
        )
        if expected.unlisted:
            notes.append(f"sub-{label} is not in the surgery table, so its side and lobe are not checked.")
        postops = [_postop(subject, scan, settings, notes) for scan in subject.postops]
        postops = [_with_reference(postop, subject, settings.reference_image, notes) for postop in postops]
        postops = [
            replace(one, operation=subject.operation.get(name, 1), previous=subject.previous.get(name))
            for one, name in ((one, one.scan.session) for one in postops)
        ]
        notes += _stray_notes(subject, settings.cavity_masks) if settings.cavity_masks else []
        plan = Plan(label, subject.preop, tuple(postops), expected=expected)
        if not settings.segment_only:
            plan = self._with_anatomy(plan, subject, notes)
        return replace(plan, notes=tuple(map(without_folders, notes)))

    def _with_anatomy(self, plan: Plan, subject: Subject, notes: list[str]) -> Plan:
        """Add what only a full run uses."""
        settings, label, labels = self.settings, subject.label, None
        if settings.fs_subjects_dir and subject.preop:
            labels = freesurfer.locate(settings.fs_subjects_dir, label, subject.preop.session)
        elif settings.fs_subjects_dir:
            log.warning("sub-%s has no pre-op scan, so the bundled parcellator stands in for FreeSurfer", label)
        atlases, unusable = _atlases(subject, settings.atlas, notes)
        postops = [scan.path for scan in subject.postops]
        return replace(
            plan,
            freesurfer_labels=labels,
            atlases=tuple(atlases),
            unusable_atlases=tuple(unusable),
            template=self.template,
            targets=find_targets(subject, settings),
            tracts=find_tracts(subject, settings),
            electrodes=tuple(found for root in self.data_sets for found in find_electrodes(root, label, postops)),
        )
