"""The two steps of seeing a cavity: find it at 2 mm, then outline it at 1 mm in three views."""

import re
from pathlib import Path

import numpy as np
from nibabel.affines import from_matvec
from scipy import ndimage
from scipy.special import expit

from resectionprep.cavity import encoding
from resectionprep.cavity.components import FAINTEST_FIND
from resectionprep.errors import BadDataError
from resectionprep.imaging.intensity import BRIGHTEST_FLUID
from resectionprep.imaging.preparation import with_dark_fluid
from resectionprep.imaging.resampling import block_mean, block_repeat, resample, resample_support
from resectionprep.imaging.template import COARSE, FINE, shipped_template
from resectionprep.imaging.volume import Grid, Volume, bounding_box
from resectionprep.networks.efficientnet import EfficientUNet
from resectionprep.networks.folder import Network, read_manifest
from resectionprep.networks.inference import logits
from resectionprep.networks.unet import UNet

_FAINT, _WORTH_A_LOOK, _SURE = 0.1, 0.5, 0.85
_CONTEXT_MM, _BEYOND_MM = 20, 6
_OUTSIDE_MM = 10  # Of the template's brain, which an affine fits to no better than this.
_SLICES_AT_ONCE = 16
SHARED_OUTLINER = "outliner"
KEPT_FINDER = "kept_finder"  # With a number: the finders that a tuned model started from.
# The second output, which a finder of format 1 lacks, is for infarcts and cysts.
_FINDER_SHAPES = [(3, encoding.FINDER_INPUTS, outputs) for outputs in (1, 2)]


def open_model(folder: Path) -> dict[str, Network]:
    """The checked networks of a cavity model: the three views' and, unless they are the paper's, the finder."""
    names = read_manifest(folder)["networks"]
    shared = SHARED_OUTLINER in names
    networks = {view: Network.open(folder, SHARED_OUTLINER if shared else view) for view in encoding.VIEWS}
    if all(isinstance(network.architecture, EfficientUNet) for network in networks.values()):
        return networks
    kept = [name for name in names if re.fullmatch(rf"{KEPT_FINDER}\d+", name)]
    networks = {name: Network.open(folder, name) for name in ("finder", *kept)} | networks
    for name, network in networks.items():
        shape = network.architecture
        wanted = [(2, encoding.OUTLINER_INPUTS, 1)] if name in encoding.VIEWS else _FINDER_SHAPES
        if not isinstance(shape, UNet) or (shape.dimensions, shape.inputs, shape.outputs) not in wanted:
            raise BadDataError(f"{network.weights} is not a cavity network's {name}.")
    return networks


def finders(model: dict[str, Network]) -> list[Network]:
    """A model's own finder, and then those that it has kept, with the oldest last."""
    return [network for name, network in model.items() if name not in encoding.VIEWS]


def expects_dark_fluid(folder: Path) -> bool:
    """Whether a model was trained on scans with `darken_fluid`, as all are from format 2 on."""
    return read_manifest(folder)["format_version"] >= 2


def network_view(scan: Volume, to_template: np.ndarray, dark_fluid: bool = True) -> Volume:
    """A standardised scan as the cavity networks take it, on `FINE`."""
    placed = resample(scan.moved(to_template), FINE)
    return with_dark_fluid(placed, np.eye(4)) if dark_fluid else placed


def find(postop: Volume, preop: Volume | None, *finders: Network) -> tuple[Volume, Volume | None]:
    """Probabilities on `COARSE`, from images on `FINE`: the mean for the head and its mirror.

    The first is that of a cavity, by whichever of the `finders` is surest. The second is that of an infarct or a cyst,
    by the last of them, if it gives one.
    """
    after, before = block_mean(postop.data), None if preop is None else block_mean(preop.data)
    context = encoding.finder_context(COARSE)

    def look(finder: Network, step: int) -> np.ndarray:
        channels = encoding.finder_input(after[::step], None if before is None else before[::step], context)
        return expit(logits(finder, channels[None])[0, ::step])

    answers = [Volume((look(finder, 1) + look(finder, -1)) / 2, COARSE.affine) for finder in finders]
    cavity = np.max([in_brain(answer.with_data(answer.data[..., 0])).data for answer in answers], axis=0)
    last = answers[-1]
    return last.with_data(cavity), in_brain(last.with_data(last.data[..., 1])) if last.data.shape[-1] > 1 else None


def find_in_pair(postop: Volume, preop: Volume, alone: Volume, *finders: Network) -> Volume:
    """The finder's answer with the pre-op scan, set right by its answer for the post-op scan `alone`.

    A cavity that was there before hardly shows as a change, so sure finds are added. And the finder expects such a
    cavity to stay: a find is dropped if it was fluid before, is brain now, and does not show on the post-op scan alone.
    """
    paired, after, before = find(postop, preop, *finders)[0].data, block_mean(postop.data), block_mean(preop.data)
    finds, _ = ndimage.label(paired > _FAINT)
    for number in np.unique(finds[paired > _WORTH_A_LOOK]):
        core = (finds == number) & (paired > _WORTH_A_LOOK)
        filled = np.median(before[core]) < BRIGHTEST_FLUID < np.median(after[core])
        if filled and alone.data[core].max() < _WORTH_A_LOOK:
            paired[finds == number] = 0
    sure = ndimage.binary_propagation(alone.data > _SURE, mask=alone.data > _FAINT)
    return alone.with_data(np.maximum(paired, alone.data * sure))


def in_brain(found: Volume) -> Volume:
    """Without what lies far outside the brain, or belongs to a find that mostly does: an eye, or the neck."""
    outside = resample(shipped_template().outside_mm, found.grid, order=0).data > _OUTSIDE_MM
    finds, _ = ndimage.label(found.data > _FAINT)
    astray = np.bincount(finds.ravel(), (found.data * np.where(outside, 1, -1)).ravel()) > 0
    return found.with_data(found.data * ~(outside | (astray[finds] & (finds > 0))))


def export_slices(
    postop: Volume, preop: Volume | None, found: Volume, wanted: np.ndarray | None = None
) -> dict[str, list[Volume]]:
    """For each view, the input of its U-Net: boxes of `FINE`, with the channels as a fourth axis.

    The boxes lie around each find or, if given, around the `wanted` voxels of `COARSE`.
    """
    hint = resample_support(found.with_data(found.data * (found.data > 0.002)), FINE).data
    if wanted is None:
        wanted = ndimage.binary_propagation(found.data > FAINTEST_FIND, np.ones((3, 3, 3)), found.data > _FAINT)
    groups, count = ndimage.label(ndimage.maximum_filter(wanted, _CONTEXT_MM // 2 + 1))
    views: dict[str, list[Volume]] = {view: [] for view in encoding.VIEWS}
    for group in range(1, count + 1):
        mask = block_repeat((groups == group) & wanted)
        for view, axis in encoding.VIEWS.items():
            box = bounding_box(mask, np.where(np.arange(3) == axis, _BEYOND_MM, _CONTEXT_MM))
            stack = tuple(slice(None) if a == axis else part for a, part in enumerate(box))
            channels = encoding.outliner_input(
                postop.data[stack],
                None if preop is None else preop.data[stack],
                hint[stack],
                view,
                np.arange(box[axis].start, box[axis].stop),
            )
            views[view].append(Volume(np.moveaxis(channels, 0, axis), FINE.crop(box).affine))
    return views


def all_slices(postop: Volume) -> dict[str, list[Volume]]:
    """For each view, the whole head as the paper's networks take it: in the middle of blank 256×256 slices."""
    image, views = encoding.paper_scale(postop.data), {}
    for view, axis in encoding.VIEWS.items():
        data = np.moveaxis(encoding.paper_slices(image, view), 0, axis)
        views[view] = [
            Volume(data, FINE.affine @ from_matvec(np.eye(3), -((data.shape[:3] - np.array(FINE.shape)) // 2)))
        ]
    return views


def outline(boxes: list[Volume], view: str, outliner: Network) -> Volume:
    """One view's probability of cavity on `FINE`, from that view's `export_slices`."""
    probability, axis = np.zeros(FINE.shape, np.float32), encoding.VIEWS[view]
    for box in boxes:
        slices = np.moveaxis(box.data, axis, 0)
        answer = [logits(outliner, slices[n : n + _SLICES_AT_ONCE]) for n in range(0, len(slices), _SLICES_AT_ONCE)]
        inside = np.moveaxis(expit(np.concatenate(answer)[..., 0]), 0, axis)
        within = probability[FINE.box_around(box.grid.corners())]
        np.maximum(within, inside[box.grid.box_around(FINE.corners())], out=within)
    return Volume(probability, FINE.affine)


def vote(first: Volume, second: Volume, third: Volume) -> Volume:
    """The median probability, which is over one half exactly where two of the three views say cavity."""
    low, high = np.minimum(first.data, second.data), np.maximum(first.data, second.data)
    return first.with_data(np.clip(third.data, low, high))


def view_votes(views: list[Volume], grid: Grid) -> Volume:
    """On `grid`, one bit for each view that says cavity. The views come in the order of `encoding.VIEWS`."""
    bits = np.zeros(grid.shape, np.uint8)
    for bit, view in enumerate(views):
        bits[resample_support(view, grid).data > 0.5] += 1 << bit
    return Volume(bits, grid.affine)
