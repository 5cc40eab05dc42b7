"""How often each place in the template was resected."""

from dataclasses import dataclass

import numpy as np

from resectionprep.bids.members import EDITED, Member
from resectionprep.cavity.supplied import read_mask
from resectionprep.imaging.masks import on_grid
from resectionprep.imaging.volume import Volume
from resectionprep.registration.mni import GRID


@dataclass(frozen=True, eq=False)
class Frequency:
    """Shares of the patients, as they are and with right-sided ones `flipped` to the left; and how each got in."""

    plain: Volume
    flipped: Volume
    registration: dict[str, str]


def _in_template(member: Member) -> tuple[np.ndarray, str] | None:
    if member.path("template_removed").exists():
        return on_grid(read_mask(member.path("template_removed")), GRID).data, "non-linear"
    for output, affine in (("removed", member.result.preop_to_template), ("cavity", member.result.postop_to_template)):
        if member.path(output).exists() and affine is not None:
            return on_grid(read_mask(member.path(output)).moved(affine), GRID).data, "affine"
    return None


def frequency(cohort: list[Member]) -> Frequency:
    """Each patient counts once, by the earliest session that QC trusts, unless an earlier one has been edited."""
    plain, flipped = np.zeros((2, *GRID.shape), np.float32)
    counted: dict[str, str] = {}
    settled = set()
    for member in (member for member in cohort if member.ordered):
        if member.status == EDITED:
            settled.add(member.label)
        elif member.result.usable and member.label not in settled and (found := _in_template(member)):
            settled.add(member.label)
            mask, counted[f"sub-{member.label}"] = found
            plain += mask
            flipped += mask[::-1] if member.result.side == "right" else mask  # The grid is symmetric.
    patients = max(len(counted), 1)
    return Frequency(Volume(plain / patients, GRID.affine), Volume(flipped / patients, GRID.affine), counted)
