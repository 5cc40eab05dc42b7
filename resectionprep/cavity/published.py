"""Outlining a cavity as DeepResection does, for the published networks of Arnold et al. (2022)."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from resectionprep.cavity.encoding import PAPER_SIDE, VIEWS
from resectionprep.imaging.volume import Volume
from resectionprep.networks.folder import Network, read_manifest
from resectionprep.networks.inference import logits

SLICING = {"slicing": "deepresection"}  # In model.json.
_SLICES_AT_ONCE = 16


def is_published(folder: Path) -> bool:
    return SLICING.items() <= read_manifest(folder).items()


def _resized(slices: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Bilinearly with no smoothing, and rounded to 8 bits again, as OpenCV does it."""
    zoom = np.divide(shape, slices.shape[1:])
    return np.array([ndimage.zoom(one, zoom, np.uint8, order=1, mode="nearest", grid_mode=True) for one in slices])


def largest(mask: np.ndarray) -> np.ndarray:
    """The largest 18-connected component."""
    pieces, count = ndimage.label(mask, ndimage.generate_binary_structure(3, 2))
    return pieces == np.bincount(pieces[mask]).argmax() if count else mask


def outline(scan: Volume, view: str, network: Network) -> Volume:
    """One view's mask, from a scan in RAS order with its own intensities. The networks take it in LAS order."""
    grey = (np.maximum(scan.data[::-1], 0).astype(float) / scan.data.max() * 255).astype(np.uint8)
    stack = np.moveaxis(grey, VIEWS[view], 0)
    batches = np.array_split(_resized(stack, (PAPER_SIDE,) * 2), -(-len(stack) // _SLICES_AT_ONCE))
    found = np.concatenate([logits(network, batch[..., None] / 255)[..., 0] > 0 for batch in batches])
    return scan.with_data(
        largest(np.moveaxis(_resized(found.view(np.uint8), stack.shape[1:]) > 0, 0, VIEWS[view])[::-1])
    )
