"""The cohort in template space: how often each place was resected, and where that goes with the outcome."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from resectionprep.bids.members import Member
from resectionprep.cavity.supplied import read_mask
from resectionprep.group import statistics
from resectionprep.group.outcomes import Analysis, fewest
from resectionprep.group.tables import representative
from resectionprep.imaging.conform import Source
from resectionprep.imaging.masks import on_grid
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.registration.mni import GRID
from resectionprep.system.resources import in_parallel

TESTED_GRID = Grid(tuple(n // 2 + 1 for n in GRID.shape), GRID.affine @ np.diag([2, 2, 2, 1]))


@dataclass(frozen=True, eq=False)
class Placed:
    """A patient's resection as `voxels` (3, n) of `GRID`, its `side`, and the kind of its `registration`."""

    voxels: np.ndarray
    side: str
    registration: str

    @property
    def on_the_left(self) -> np.ndarray:
        """The voxels, mirrored if the operation was on the right. The grid is symmetric."""
        x, y, z = self.voxels
        return np.array([GRID.shape[0] - 1 - x, y, z]) if self.side == "right" else self.voxels


def _voxels(mask: np.ndarray) -> np.ndarray:
    stored_fastest_first = mask.flags.f_contiguous  # As NIfTI is. Searching it in that order is ten times as fast.
    flat = mask.T if stored_fastest_first else mask
    voxels = np.array(np.unravel_index(np.flatnonzero(flat > 0), flat.shape), np.uint8)
    return voxels[::-1] if stored_fastest_first else voxels


def _place(member: Member) -> Placed | None:
    if (path := member.path("template_removed")).exists():
        source = Source.open(path)
        mask = (
            np.asanyarray(source.image.dataobj) if source.stored.matches(GRID) else on_grid(read_mask(path), GRID).data
        )
        return Placed(_voxels(mask), member.result.side, "non-linear")
    for output, affine in (("removed", member.result.preop_to_template), ("cavity", member.result.postop_to_template)):
        if member.path(output).exists() and affine is not None:
            mask = on_grid(read_mask(member.path(output)).moved(affine), GRID).data
            return Placed(_voxels(mask), member.result.side, "affine")
    return None


def place(cohort: list[Member]) -> dict[str, Placed]:
    """By participant, from the session that stands for each. Only usable results count."""
    chosen = [member for member in representative(cohort, estimated=True).values() if member.result.usable]
    warped = [member for member in chosen if member.path("template_removed").exists()]
    placed = dict(zip((member.label for member in warped), in_parallel(_place, warped), strict=True))
    found = {f"sub-{member.label}": placed.get(member.label) or _place(member) for member in chosen}
    return {name: one for name, one in found.items() if one}


def frequency(patients: Iterable[Placed], flipped: bool = False) -> Volume:
    """The share of them that was resected at each voxel; if `flipped`, with all operations on the left."""
    counts, total = np.zeros(GRID.shape, np.float32), 0
    for total, patient in enumerate(patients, 1):  # noqa: B007
        counts[*(patient.on_the_left if flipped else patient.voxels)] += 1
    return Volume(counts / max(total, 1), GRID.affine)


@dataclass(frozen=True, eq=False)
class OutcomeMap:
    """On `TESTED_GRID`, with all operations on the left. `resected` counts the patients of each voxel that was tested.

    `t` is positive where removal goes with the good outcome or a higher value. `p` is corrected for all the voxels.
    """

    patients: int
    resected: Volume
    t: Volume
    p: Volume


def outcome_map(analysis: Analysis, placed: dict[str, Placed]) -> OutcomeMap:
    """Bilateral operations are left out."""
    names = [name for name in analysis.patients.index if name in placed and placed[name].side in ("left", "right")]
    voxels = [placed[name].on_the_left for name in names]
    numbers = [np.ravel_multi_index(one[:, ~(one % 2).any(0)] // 2, TESTED_GRID.shape) for one in voxels]
    counts = np.bincount(np.concatenate([np.zeros(0, int), *numbers]), minlength=TESTED_GRID.size)
    tested = np.flatnonzero((counts >= fewest(len(names))) & (len(names) - counts >= fewest(len(names))))
    maps = np.zeros((3, TESTED_GRID.size), np.float32)
    maps[0, tested], maps[2] = counts[tested], 1
    if len(tested):
        removed = np.array([np.isin(tested, own) for own in numbers])
        y, design = analysis.outcome.values[names].to_numpy(float), analysis.design().loc[names].to_numpy(float)
        r, maps[2, tested] = statistics.permutation_test(y, removed, design, analysis.outcome.binary)
        maps[1, tested] = r * np.sqrt((len(names) - design.shape[1] - 2) / np.maximum(1 - r**2, 1e-6))
    return OutcomeMap(len(names), *(Volume(data.reshape(TESTED_GRID.shape), TESTED_GRID.affine) for data in maps))
