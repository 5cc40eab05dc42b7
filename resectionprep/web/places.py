"""Where a reviewer should look: at what quality control doubts, then at each separate piece of the mask."""

from collections.abc import Iterator

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from resectionprep import qc
from resectionprep.imaging.conform import Source
from resectionprep.imaging.masks import dilated
from resectionprep.imaging.volume import Volume, bounding_box
from resectionprep.reports.planes import middle_of
from resectionprep.web.study import Session
from resectionprep.web.volumes import Frame

_MOST_PIECES, _ALL_VIEWS = 200, 7


def _pieces(mask: np.ndarray) -> Iterator[np.ndarray]:
    """The voxels (n, 3) of each connected piece, the largest first."""
    if mask.any():
        numbers, _ = ndimage.label(mask[box := bounding_box(mask)], np.ones((3, 3, 3)))
        found = [np.transpose(voxels) for voxels in ndimage.value_indices(numbers, ignore_value=0).values()]
        for voxels in sorted(found, key=len, reverse=True)[:_MOST_PIECES]:
            yield voxels + [part.start for part in box]


def _doubted(session: Session, frame: Frame, mask: Volume) -> Iterator[tuple[str, np.ndarray]]:
    """For each failed check that has a place: a title, and the voxels that it is about."""
    doubts = {finding.check for finding in session.stored.findings if finding.level != qc.PASS}
    if "cavity_cut" in doubts and mask.data.any():
        on_scan = apply_affine(np.linalg.inv(frame.scan.affine), mask.points())
        to_edge_mm = (np.minimum(on_scan, np.array(frame.scan.shape) - 1 - on_scan) * frame.scan.spacing_mm).min(1)
        yield "Edge of the scan", np.argwhere(mask.data)[to_edge_mm <= to_edge_mm.min() + 0.5]
    wanted = doubts & {"dropped_ml", "view_agreement", "finder_agreement", "preop_agreement"}
    if (wanted or not session.stored.found) and session.path("views").exists():
        votes = frame.view(Source.open(session.path("views")).read().data)
        if "dropped_ml" in doubts or not session.stored.found:
            left_out = next(_pieces((votes > 0) & ~dilated(mask, 4).data), None)
            yield from [("Possible cavity, left out", left_out)] if left_out is not None else ()
        if wanted - {"dropped_ml"}:
            split = (votes > 0) & (votes < _ALL_VIEWS)
            unsure = next(_pieces(ndimage.binary_erosion(split)), next(_pieces(split), None))
            yield from [("Unsure border", unsure)] if unsure is not None else ()


def places(session: Session, frame: Frame) -> list[dict]:
    """Each has a `title`, a `voxel` of the frame, and whether it is in `doubt`. Those that are come first."""
    mask, found = Volume(frame.view(session.mask().data), frame.grid.affine), []
    if not session.unmeasured:
        found = [(title, voxels, True) for title, voxels in _doubted(session, frame, mask)]
    outlying = [np.array(site.centre_mm) for site in session.stored.sites if site.outlying and not session.unmeasured]
    for voxels in _pieces(mask.data):
        centre = apply_affine(mask.affine, voxels.mean(0))
        side = "Right" if apply_affine(session.stored.postop_to_template, centre)[0] > 0 else "Left"
        far = any(np.linalg.norm(centre - other) < 8 for other in outlying)
        found.append((f"{side}, {len(voxels) * mask.grid.voxel_mm3 / 1000:.2f} ml" + ", outlying" * far, voxels, far))
    found.sort(key=lambda place: not place[2])
    return [{"title": title, "voxel": middle_of(voxels).tolist(), "doubt": doubt} for title, voxels, doubt in found]
