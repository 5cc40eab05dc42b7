"""The volumes that the viewer shows. They lie on a box of the scan's own grid, so a correction needs no resampling."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from nibabel import orientations
from nibabel.affines import apply_affine

from resectionprep.bids import derivatives
from resectionprep.cavity.supplied import SCALP_MM
from resectionprep.errors import BadDataError
from resectionprep.imaging.conform import Source, conform
from resectionprep.imaging.resampling import resample, sample
from resectionprep.imaging.template import shipped_template
from resectionprep.imaging.volume import Grid, Volume, bounding_box, nearest_rigid
from resectionprep.imaging.warp import Warp
from resectionprep.parcellation.regions import REGIONS
from resectionprep.reports.planes import SHOWN_MM
from resectionprep.web.study import Session

_FACE_FRONT_MM, _FACE_TOP_MM = 36, -14  # In the template, the face lies in front of the one and below the other.
_WHITE = 165  # The grey level of white matter, which leaves room for fat and enhancement.


@lru_cache(maxsize=1)
def _shown() -> Volume:
    """In the template: the brain, and the skull and scalp around it, but not the face."""
    outside_mm = shipped_template().outside_mm
    _, y, z = outside_mm.grid.coordinates()
    reach_mm = np.where((y > _FACE_FRONT_MM) & (z < _FACE_TOP_MM), SHOWN_MM, SCALP_MM)
    return outside_mm.with_data((outside_mm.data <= reach_mm).astype(np.uint8))


@dataclass(frozen=True, eq=False)
class Frame:
    """A box of the `scan`'s grid, with its axes put in the order right, front, up of the head, however that lay."""

    scan: Grid
    start: list[int]
    stop: list[int]
    orientation: np.ndarray

    @classmethod
    def of(cls, session: Session) -> Frame:
        scan, to_template = Source.open(session.postop).grid, _to_template(session)
        head = _shown().grid.crop(bounding_box(_shown().data > 0))
        box = scan.box_around(apply_affine(np.linalg.inv(to_template), head.corners()))
        turned = orientations.io_orientation(to_template @ scan.affine)
        return cls(scan, [part.start for part in box], [part.stop for part in box], turned)

    @classmethod
    def from_page(cls, session: Session, sent: dict) -> Frame:
        """The frame that a page got from `describe`. It stays valid when the scan is aligned anew."""
        if sent["scan"] != session.entry["Sessions"][session.name]["Digest"]:
            raise BadDataError("This case has been given another scan since the page was opened. Reload it.")
        return cls(Source.open(session.postop).grid, sent["start"], sent["stop"], np.array(sent["orientation"]))

    def view(self, data: np.ndarray) -> np.ndarray:
        """The frame's part of an array on the scan's grid. What is written to it changes that array."""
        return orientations.apply_orientation(data[*map(slice, self.start, self.stop)], self.orientation)

    @property
    def grid(self) -> Grid:
        box = self.scan.crop(tuple(map(slice, self.start, self.stop)))
        shape = tuple(box.shape[axis] for axis in np.argsort(self.orientation[:, 0]))
        return Grid(shape, box.affine @ orientations.inv_ornt_aff(self.orientation, box.shape))

    def set(self, data: np.ndarray, numbers: list[int], value: bool) -> None:
        """Set voxels of an array on the scan's grid, by their numbers in the frame, where x runs fastest."""
        self.view(data)[np.unravel_index(np.array(numbers, int), self.grid.shape, order="F")] = value

    def describe(self, session: Session) -> dict:
        """For the page. Slices are numbered as the whole scan has them, from the left, the back and the bottom."""
        order, sizes = np.argsort(self.orientation[:, 0]), np.array(self.scan.shape)
        before = np.where(self.orientation[:, 1] > 0, self.start, sizes - self.stop)
        return {
            "scan": session.entry["Sessions"][session.name]["Digest"],
            "start": self.start,
            "stop": self.stop,
            "orientation": self.orientation.tolist(),
            "shape": self.grid.shape,
            "spacing": self.grid.spacing_mm.tolist(),
            "affine": self.grid.affine.tolist(),
            "firstSlice": (before[order] + 1).tolist(),
            "slices": sizes[order].tolist(),
        }


def _to_template(session: Session) -> np.ndarray:
    assert session.stored.postop_to_template is not None
    return session.stored.postop_to_template


def _transforms(session: Session) -> tuple[Path, Path]:
    return session.path("to_postop"), session.path("to_preop")


def warp_of(session: Session) -> Warp | None:
    """From post-op to pre-op points, if a full run with both scans has saved it."""
    return Warp.read_itk(*_transforms(session)) if all(path.exists() for path in _transforms(session)) else None


def _grey(scan: Volume, values: np.ndarray, frame: Frame, to_template: np.ndarray) -> np.ndarray:
    """The `values` on the frame of a `scan` in the post-op world, as bytes, with nothing of the face."""
    template, to_scan = shipped_template(), np.linalg.inv(to_template)
    inside = sample(scan, template.brain.with_data(template.brain.data > 0.9).moved(to_scan).points()[::9], order=0)
    black = np.percentile(scan.data[::4, ::4, ::4], 0.5)
    white = np.percentile(inside[inside != 0], 85) if inside.any() else scan.data.max()
    grey = np.clip((values - black) * np.float32(_WHITE / max(white - black, 1e-30)), 0, 255).astype(np.uint8)
    return grey * resample(_shown().moved(to_scan), frame.grid, order=0).data


def postop(session: Session, frame: Frame) -> np.ndarray:
    scan = conform(session.postop)
    return _grey(scan, frame.view(scan.data), frame, _to_template(session))


def preop(session: Session, frame: Frame) -> np.ndarray:
    """Rigidly aligned: the deformable registration was fitted to the very mask that is being judged."""
    path, own = session.scan("preop"), session.stored.preop_to_template
    if path is None or own is None:
        raise BadDataError("The pre-op scan is not in the data set.")
    to_template = _to_template(session)
    middle = apply_affine(np.linalg.inv(to_template), [0, -18, 8])
    to_preop = warp.linear if (warp := warp_of(session)) else nearest_rigid(np.linalg.inv(own) @ to_template, middle)
    scan = conform(path).moved(np.linalg.inv(to_preop))
    return _grey(scan, resample(scan, frame.grid).data, frame, to_template)


def mask(session: Session, frame: Frame) -> np.ndarray:
    return frame.view(session.mask().data).view(np.uint8)


def regions(session: Session, frame: Frame) -> np.ndarray:
    """Each voxel's place in `REGIONS`: what is left of them and, in the cavity, those that were there."""
    labels = frame.view(Source.open(session.path("remnant")).read().data).astype(np.int16)
    before = derivatives.find_labels(session.study.out_dir, session.label)
    if before and (warp := warp_of(session)):
        cavity = Volume(mask(session, frame) > 0, frame.grid.affine)
        labels = np.where(cavity.data, warp.resample_labels(Source.open(before).read(), cavity).data, labels)
    places = np.zeros(max(region.index for region in REGIONS) + 1, np.uint8)
    places[[region.index for region in REGIONS]] = range(len(REGIONS))
    return places[labels.astype(np.int16)]


VOLUMES = {"postop": postop, "preop": preop, "mask": mask, "regions": regions}
