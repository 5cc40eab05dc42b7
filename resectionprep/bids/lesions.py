"""Cavities as the lesion masks that fMRIPrep, sMRIPrep and QSIPrep read from a raw data set."""

import logging
from pathlib import Path

from resectionprep.bids.members import Member
from resectionprep.cavity.supplied import read_mask
from resectionprep.errors import BadDataError, MissingInputError, UsageError
from resectionprep.imaging.conform import Source
from resectionprep.system.files import add_lines, atomic

log = logging.getLogger(__name__)


def export_lesion(member: Member, target: Path) -> None:
    """Add one session's mask to the data set `target`. A mask that is there already is never replaced."""
    if not member.result.usable:
        raise BadDataError(f"Its status is '{member.status}'. {member.remark}".strip())
    folder = target / f"sub-{member.label}/ses-{member.session}/anat"
    if not (scans := sorted(folder.glob("sub-*_T1w.nii*"))):
        raise MissingInputError(f"{folder} has no T1w.")
    mask, path = (
        read_mask(member.path("cavity")),
        folder / f"sub-{member.label}_ses-{member.session}_label-lesion_roi.nii.gz",
    )
    sources = [source for source in map(Source.open, scans) if source.grid.matches(mask.grid)]
    if not sources:
        raise BadDataError(f"No T1w in {folder} has the grid of the scan that the cavity was found on.")
    if present := sorted(folder.glob("sub-*_roi.nii*")):
        if present == [path] and (read := read_mask(path)).grid.matches(mask.grid) and (read.data == mask.data).all():
            log.info("%s is there already", path.name)
            return
        raise UsageError(f"{present[0]} exists, and is left as it is.")
    add_lines(target / ".bidsignore", ["*lesion_roi.nii.gz"])
    with atomic(path) as partial:
        sources[0].write_like(mask, partial)
    log.info("Wrote %s", path)
    if len(scans) > 1:
        log.warning("%s has several T1w scans, and the mask is for %s: filter for it", folder, sources[0].path.name)
