"""Finding a subject's targets and tracts from the patterns that the user gave, and the space that each lies in."""

import glob
import re
from pathlib import Path

from resectionprep.bids.dataset import Subject
from resectionprep.bids.settings import Settings
from resectionprep.errors import MissingInputError, UsageError, UserError
from resectionprep.imaging.conform import Source
from resectionprep.remnants.atlas import named_space
from resectionprep.system.files import entities, require_file
from resectionprep.targets.lesions import Target
from resectionprep.targets.tracts import Tract

SUBJECT = "{subject}"
_MNI_SHAPES = {(193, 229, 193), (97, 115, 97), (182, 218, 182), (91, 109, 91), (181, 217, 181), (197, 233, 189)}


def _matches(pattern: Path, label: str) -> list[Path]:
    """A `*` stands for any text."""
    text = glob.escape(str(pattern).replace(SUBJECT, label)).replace("[*]", "*")
    return sorted(map(Path, glob.glob(text)))  # noqa: PTH207


def _files(pattern: Path, label: str) -> list[Path]:
    """A subject's files. One that is named for another subject is passed over."""
    return [path for path in _matches(pattern, label) if entities(path.name).get("subject", label) == label]


def _is_own(pattern: Path) -> bool:
    return SUBJECT in str(pattern) or "subject" in entities(pattern.name)


def check_patterns(settings: Settings) -> None:
    """Refuse what cannot be meant, before any work starts. A pattern that fits nobody is most likely misspelt."""
    names = [name for name, _ in settings.target]
    if len({name.lower() for name in names}) < len(names):
        raise UsageError("Two targets have the same name.")
    for name, _ in (*settings.target_image, *settings.target_threshold):
        if name not in names:
            raise UsageError(f"There is no --target {name}=FILE for that image or threshold.")
    for pattern in (*dict(settings.target).values(), *settings.tracts):
        if not _is_own(pattern) and "*" not in str(pattern):
            require_file(pattern)
        elif not _matches(pattern, "*"):
            raise MissingInputError(f"No subject has a file like {pattern}.")


def _target(name: str, pattern: Path, subject: Subject, settings: Settings) -> Target:
    """Raises a `UserError` where the space is in doubt: a target that lies 9 mm off gives a plausible, wrong share."""
    if not (files := _files(pattern, subject.label)):
        return Target(name)
    (file, *others), threshold = files, dict(settings.target_threshold).get(name)
    drawn, wanted = Source.open(file), dict(settings.target_image).get(name)
    if others or (wanted and len(images := _files(wanted, subject.label)) != 1):
        raise UsageError("several files fit its pattern." if others else "its --target-image is not one file.")
    if wanted:
        return Target(name, file, images[0], threshold)
    on_preop = subject.preop and Source.open(subject.preop.path).grid_match(drawn.stored)
    if named_space(file).startswith("MNI") or (
        not on_preop and not _is_own(pattern) and drawn.grid.shape in _MNI_SHAPES
    ):
        return Target(name, file, None, threshold, in_template=True)
    if not on_preop:
        raise UsageError(
            "it is not on the grid of a pre-op T1w. Give the scan that it was drawn on as --target-image or, if it "
            "lies in MNI152, put space-MNI152NLin2009cAsym in its name."
        )
    return Target(name, file, None, threshold)


def find_targets(subject: Subject, settings: Settings) -> tuple[Target, ...]:
    found = []
    for name, pattern in settings.target:
        try:
            found.append(_target(name, pattern, subject, settings))
        except UserError as error:
            found.append(Target(name, fault=re.sub(r"^/.*?\.(nii(\.gz)?|mg[zh]|nrrd|voi) ", "it ", str(error))))
    return tuple(found)


def _tract_name(path: Path, pattern: Path, label: str) -> str:
    """A file's name without the subject, the session and the space, so that it is the same for every patient."""
    stem = path.stem if "*" in pattern.name else pattern.stem
    stem = re.sub(r"(?<![^_])((sub|ses|space|tpl)-[^_]*|(desc|bundle|label)-)", "", stem).replace(SUBJECT, "")
    words = re.findall(r"[A-Za-z0-9]+", stem)
    return "_".join(word for word in words if word != label or SUBJECT not in pattern.name) or "tracts"


def find_tracts(subject: Subject, settings: Settings) -> tuple[Tract, ...]:
    """A subject's own lie in pre-op space, unless they are named for MNI152; those that all share lie in MNI152."""
    found = list[Tract]()
    for pattern in settings.tracts:
        for file in (files := _files(pattern, subject.label)):
            in_template = not _is_own(pattern) or named_space(file).startswith("MNI")
            usable = in_template or subject.preop
            found.append(Tract(_tract_name(file, pattern, subject.label), file if usable else None, in_template))
        if not files and "*" not in pattern.name and SUBJECT in str(pattern):
            found.append(Tract(_tract_name(pattern, pattern, subject.label)))
    names = [tract.name.replace("_", "").lower() for tract in found]
    if len(set(names)) < len(names):
        raise UsageError("Two files of --tracts would share one name. Give each bundle's file a name of its own.")
    return tuple(found)
