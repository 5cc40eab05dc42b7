"""Mending an outline with clicks: one inside a missed part adds that part, and one on a wrong part removes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage
from scipy.special import expit

from resectionprep.cavity import encoding, networks
from resectionprep.cavity.supplied import SCALP_MM
from resectionprep.data import DATA
from resectionprep.errors import BadDataError, UsageError
from resectionprep.imaging.masks import dilated
from resectionprep.imaging.resampling import block_mean, in_view, resample, resample_support, sample
from resectionprep.imaging.template import COARSE, FINE, shipped_template
from resectionprep.imaging.volume import Grid, Volume, bounding_box, window
from resectionprep.networks.folder import Network
from resectionprep.networks.inference import logits

MENDER = DATA / "mender/mender.npz"
_SIDE = 40  # Of the box that the mender looks at first, in its voxels.
_OBEYED_MM, _NEAR_MM, _RIM_MM, _FURTHEST_MM = 1.5, 10, 1.5, 10
_AROUND_MM, _SMALL_MM3, _SPECK_MM3 = 5, 8000, 300
_SURE, _STRENGTHS, _OUTLINERS_SHARE = 0.8, (1, 1.5, 2.2, 3.5), 0.65
_JOINED = np.ones((3, 3, 3))


@dataclass(frozen=True)
class Click:
    """A `point` in the post-op scan's RAS millimetres that is `inside` the cavity, or is not."""

    point: tuple[float, ...]
    inside: bool

    @classmethod
    def at(cls, point: Sequence[float], inside: bool) -> "Click":
        """From a user's numbers."""
        if np.shape(point) != (3,) or not np.isfinite(point).all():
            raise UsageError(f"A click is three numbers, x, y and z, and {point} is not. Give a list of clicks.")
        return cls(tuple(map(float, point)), inside)


@cache
def _outliners() -> dict[str, Network]:
    return networks.open_model(DATA / "cavity")


def warm_up() -> None:
    """Load the networks ahead of the first click."""
    logits(Network.of(MENDER), np.zeros((1, 8, 8, 8, encoding.MENDER_INPUTS), np.float32))
    logits(_outliners()["axial"], np.zeros((1, 8, 8, encoding.OUTLINER_INPUTS), np.float32))


def _within(grid: Grid, click: Click, radius_mm: float) -> np.ndarray:
    """The voxels around a click, and at least the one that it is in."""
    near, box = np.zeros(grid.shape, bool), grid.box_around(np.array([click.point]), radius_mm)
    if near[box].size and in_view(grid, np.array(click.point)):
        near[box] = np.linalg.norm(grid.crop(box).points() - click.point, axis=-1) <= radius_mm
        voxel = np.rint(apply_affine(np.linalg.inv(grid.affine), click.point)).astype(int)
        near[*np.minimum(voxel, np.array(grid.shape) - 1)] = True
    return near


def _part_at(click: Click, before: Volume, after: Volume) -> np.ndarray:
    """The part of the difference between two masks that a click means.

    Two outlines differ by a thin rim all along their borders, which must not carry a change to far-away places.
    """
    larger, smaller = (after, before) if click.inside else (before, after)
    differs, obeyed = larger.data & ~smaller.data, _within(before.grid, click, _OBEYED_MM)
    near = ndimage.binary_propagation(obeyed, _JOINED, differs & _within(before.grid, click, _NEAR_MM))
    body = ndimage.binary_propagation(near, _JOINED, differs & ~dilated(smaller, _RIM_MM).data)
    return obeyed | (differs & dilated(before.with_data(body), 2 * _RIM_MM).data)


@dataclass(frozen=True, eq=False)
class Mender:
    """One patient's scans, which have been through `network_view`, and the post-op scan's affine `to_template`."""

    postop: Volume
    preop: Volume | None
    to_template: np.ndarray

    @cached_property
    def _channels(self) -> np.ndarray:
        before = None if self.preop is None else block_mean(self.preop.data)
        return encoding.finder_input(block_mean(self.postop.data), before, encoding.finder_context(COARSE))

    def _require_in_head(self, click: Click, grid: Grid) -> None:
        place = f"The click at ({', '.join(f'{mm:.0f}' for mm in click.point)})"
        if not in_view(grid, np.array(click.point)):
            raise BadDataError(f"{place} lies outside the scan. Clicks are in the scan's RAS millimetres.")
        placed = apply_affine(self.to_template, np.array([click.point]))
        if click.inside and sample(shipped_template().outside_mm, placed, mode="nearest")[0] > _FURTHEST_MM:
            raise BadDataError(f"{place} lies outside the brain, so it cannot be in a cavity.")

    def _sketch(self, mask: Volume, clicks: Sequence[Click]) -> tuple[Volume, np.ndarray]:
        """The mender's probability on `COARSE`, and the voxels there that the last click changes.

        It looks around that click, and at the whole head only if the change goes on beyond.
        """
        voxels = apply_affine(np.linalg.inv(COARSE.affine) @ self.to_template, [click.point for click in clicks])
        inside, spot = np.array([click.inside for click in clicks]), np.zeros(COARSE.shape, bool)
        spot[window(voxels[-1] + 1, (2, 2, 2), COARSE.shape)] = True
        placed = resample_support(mask.with_data(mask.data.astype(np.uint8)).moved(self.to_template), COARSE).data
        for sides in ((_SIDE,) * 3, COARSE.shape):
            box, answer = window(voxels[-1], sides, COARSE.shape), placed.copy()
            at = voxels - [part.start for part in box]
            channels = encoding.mender_input(self._channels[box], placed[box] > 0.5, at[inside], at[~inside])
            for strength in _STRENGTHS:  # The user knows, so a network that doubts is told more firmly.
                firmer = channels * np.r_[np.ones(encoding.MENDER_INPUTS - 2), strength, strength].astype(np.float32)
                answer[box] = expit(logits(Network.of(MENDER), firmer[None])[0, ..., 0])
                if answer[spot].max() > _SURE if inside[-1] else answer[spot].min() < 1 - _SURE:
                    break
            differs = (answer > 0.5) & (placed <= 0.5) if inside[-1] else (answer <= 0.5) & (placed > 0.5)
            body = ndimage.binary_dilation(ndimage.binary_erosion(differs), _JOINED)
            changed = ndimage.binary_propagation(ndimage.binary_dilation(spot), _JOINED, body)
            beyond = ndimage.binary_dilation(changed)
            beyond[box] = False
            if beyond.sum() < _SIDE:
                break
        return Volume(answer, COARSE.affine), changed

    def _probability(self, mask: Volume, clicks: Sequence[Click]) -> Volume:
        """Around what the last click changes, in the scan's world. The outliner sharpens a small part to 1 mm."""
        sketch, changed = self._sketch(mask, clicks)
        grid = FINE.crop(FINE.box_around(sketch.with_data(changed).points(), _AROUND_MM))
        answer = resample(sketch, grid).data
        if changed.sum() * COARSE.voxel_mm3 < _SMALL_MM3:
            boxes, model = networks.export_slices(self.postop, self.preop, sketch, changed), _outliners()
            views = [networks.outline(boxes[view], view, model[view]) for view in encoding.VIEWS]
            voted = networks.vote(*(view.crop(FINE.box_around(grid.corners())) for view in views))
            sharper = voted.with_data(answer + _OUTLINERS_SHARE * (voted.data - answer))
            at_click = sample(sharper, apply_affine(self.to_template, [clicks[-1].point]))[0]
            # The outliner knows nothing of clicks, and must not undo one that has changed a part of some size.
            if (at_click > 0.5) == clicks[-1].inside or changed.sum() * COARSE.voxel_mm3 < _SPECK_MM3:
                answer = sharper.data
        return Volume(answer, grid.affine).moved(np.linalg.inv(self.to_template))

    def mend(self, mask: Volume, clicks: Sequence[Click], painted: np.ndarray | None = None) -> Volume:
        """A boolean `mask` on the scan's grid after the last of the `clicks`, of which the others are in it already.

        What lies nearer to an earlier click of the other kind stays as it is, and so do `painted` voxels, except right
        under this click.
        """
        *earlier, click = clicks
        self._require_in_head(click, mask.grid)
        probability = self._probability(mask, clicks)
        seen = mask.grid.box_around(probability.grid.corners())
        was, obeyed = mask.crop(seen), _within(mask.grid, click, _OBEYED_MM)
        answer = resample(probability, was.grid).data
        judged = resample(probability.with_data(np.ones_like(probability.data)), was.grid).data > 0.99
        wanted = np.where(judged, answer > 0.5, was.data)
        change = np.zeros_like(mask.data)
        if (differs := (wanted != was.data) | obeyed[seen]).any():
            box = bounding_box(differs, 4)
            change[seen][box] = _part_at(click, was.crop(box), was.with_data(wanted).crop(box))
        for other in (other for other in earlier if other.inside != click.inside):
            points = mask.with_data(change).points()
            change[change] = np.linalg.norm(points - click.point, axis=1) < np.linalg.norm(points - other.point, axis=1)
        if painted is not None:
            change &= ~painted
        if click.inside:
            placed = apply_affine(self.to_template, mask.with_data(change).points())
            change[change] = sample(shipped_template().outside_mm, placed, mode="nearest") < SCALP_MM - 3
        return mask.with_data(np.where(change | obeyed, click.inside, mask.data))

    def mend_all(self, mask: Volume, clicks: Sequence[Click]) -> Volume:
        """The `mask` after each of the `clicks` in turn."""
        for count in range(1, len(clicks) + 1):
            mask = self.mend(mask, clicks[:count])
        for click in clicks:
            if bool(sample(mask, np.array([click.point]), order=0, mode="nearest")[0]) != click.inside:
                raise UsageError(f"The click at {click.point} lies too close to one of the other kind.")
        return mask
