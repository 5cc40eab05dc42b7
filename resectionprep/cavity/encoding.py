"""What the cavity networks take. Images are standardised and lie in template space."""

from functools import cache

import numpy as np

from resectionprep.imaging.resampling import resample
from resectionprep.imaging.template import shipped_template
from resectionprep.imaging.volume import Grid, Volume

FINDER_INPUTS = 6
MENDER_INPUTS = FINDER_INPUTS + 3
_CLICK_SIGMA = 2.0  # In voxels of 2 mm.
# An outliner sees the post-op scan, the pre-op scan and the finder's answer at these distances from its slice.
_OFFSETS_MM = ((-4, -2, -1, 0, 1, 2, 4), (-2, -1, 0, 1, 2), (-3, 0, 3))
OUTLINER_INPUTS = sum(map(len, _OFFSETS_MM)) + 1
PAPER_SIDE = 256
_PAPER_WHITE = 2 / 3
VIEWS = {"sagittal": 0, "coronal": 1, "axial": 2}


@cache
def _symmetric_template() -> Volume:
    template = shipped_template()
    head, brain = ((volume.data + volume.data[::-1]) / 2 for volume in (template.head, template.brain))
    return template.head.with_data(head * brain)


def finder_context(grid: Grid) -> np.ndarray:
    """Where the brain is to be expected on `grid`."""
    return resample(_symmetric_template(), grid).data


def finder_input(postop: np.ndarray, preop: np.ndarray | None, context: np.ndarray) -> np.ndarray:
    """(*shape, channels) for 2 mm images whose first axis is symmetric about the midline."""
    given = np.full_like(postop, preop is not None)
    before, lost = (0 * given, 0 * given) if preop is None else (2 * preop - 1, 2 * (preop - postop))
    return np.stack([2 * postop - 1, 2 * postop[::-1] - 1, before, lost, given, 2 * context - 1], axis=-1)


def outliner_input(
    postop: np.ndarray, preop: np.ndarray | None, found: np.ndarray, view: str, slices: np.ndarray
) -> np.ndarray:
    """(slices, height, width, channels) of one view, for 1 mm images; `found` is the finder's probability."""
    channels = []
    for image, offsets in zip((postop, preop, found), _OFFSETS_MM, strict=True):
        stack = np.moveaxis(postop if image is None else image, VIEWS[view], 0)
        for offset in offsets:
            channels.append((2 * stack.take(slices + offset, axis=0, mode="clip") - 1) * (image is not None))
    return np.moveaxis(np.stack([*channels, np.full_like(channels[0], preop is not None)], dtype=np.float32), 0, -1)


def paper_slices(image: np.ndarray, view: str) -> np.ndarray:
    """(slices, 256, 256, 1): every slice of one view, in the middle of a blank square."""
    stack = np.moveaxis(image, VIEWS[view], 0)
    margins = [((PAPER_SIDE - n) // 2, (PAPER_SIDE - n + 1) // 2) for n in stack.shape[1:]]
    return np.pad(stack, [(0, 0), *margins])[..., None]


def paper_scale(image: np.ndarray) -> np.ndarray:
    """A standardised image on the paper's scale of 0 to 1."""
    return np.minimum(image * np.float32(_PAPER_WHITE), 1)


def mender_input(channels: np.ndarray, mask: np.ndarray, inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """A box of `finder_input`, then the outline so far, and a Gaussian around the clicks of each kind.

    The clicks are (n, 3) positions in the box's voxels.
    """
    voxels, extra = np.indices(mask.shape, np.float32), [mask]
    for clicks in (inside, outside):
        squared = np.full(mask.shape, np.inf)
        for click in clicks:
            squared = np.minimum(squared, ((voxels - click[:, None, None, None]) ** 2).sum(0))
        extra.append(2 * np.exp(-squared / (2 * _CLICK_SIGMA**2)))
    return np.concatenate([channels, np.stack(extra, axis=-1)], axis=-1, dtype=np.float32)
