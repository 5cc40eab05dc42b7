"""Two simulated diseases, and their shams, made in a T1w with the help of its MUSE labels."""

import numpy as np
from scipy import fft, ndimage

# On the left. Each label of the right side is one lower.
HIPPOCAMPUS, TEMPORAL_HORN, THALAMUS = 48, 50, 60
NEIGHBOURS = (32, 117, 171)  # Amygdala, entorhinal cortex and parahippocampal gyrus.
TEMPORAL_AND_LIMBIC = (101, 117, 123, 133, 139, 155, 167, 171, 181, 185, 201, 203, 207)
FLUID = (0, 1, 4, 49, 50, 51, 52)


def _field_with_divergence(divergence):
    """The gradient of the solution of Poisson's equation, in voxels."""
    waves = np.meshgrid(*(2 * np.pi * fft.fftfreq(n) for n in divergence.shape), indexing="ij", sparse=True)
    potential = -fft.fftn(divergence) / np.maximum(sum(wave**2 for wave in waves), 1e-9)
    return np.stack([fft.ifftn(1j * wave * potential).real for wave in waves])


def _swirl(window, sigma, rng):
    """A random field within `window` that changes no volume: the curl of smooth noise."""
    x, y, z = (np.gradient(window * ndimage.gaussian_filter(rng.normal(size=window.shape), sigma)) for _ in range(3))
    return np.stack([z[1] - y[2], x[2] - z[0], y[0] - x[1]])


def _pull(image, field, order):
    return ndimage.map_coordinates(image, np.indices(image.shape) + field, order=order, mode="nearest")


def lost(mask, field):
    """The share of a `mask` that a `field` takes away."""
    return float(1 - _pull(mask.astype(np.float32), field, 1).sum() / mask.sum())


def _field(mask, divergence, loss, sham, rng):
    """A field that takes the share `loss` of the `mask`. A `sham` moves the same tissue as far, and takes nothing."""
    field = loss * _field_with_divergence(ndimage.gaussian_filter(divergence, 0.5))
    for _ in range(2):
        field *= loss / lost(mask, field)
    if not sham:
        return field
    near = ndimage.binary_dilation(divergence > 0, iterations=2)
    swirl = _swirl(ndimage.gaussian_filter(near.astype(float), 3), 4, rng)
    return swirl * np.linalg.norm(field[:, near]) / np.linalg.norm(swirl[:, near])


def hippocampal(labels, loss, sham, rng):
    """The hippocampus shrinks by the share `loss` and its neighbours by a third of that; the horn widens."""
    mask = labels == HIPPOCAMPUS
    return mask, _field(mask, mask + np.isin(labels, NEIGHBOURS) / 3 - (labels == TEMPORAL_HORN), loss, sham, rng)


def spread(labels, loss, sham, rng):
    """The thalamus and the temporal and limbic cortex shrink by the share `loss`, and the fluid beside them widens."""
    mask = np.isin(labels, (THALAMUS, *TEMPORAL_AND_LIMBIC))
    fluid = 1.0 * (np.isin(labels, FLUID) & ndimage.binary_dilation(mask, iterations=2))
    widening = fluid * ndimage.gaussian_filter(mask / (ndimage.gaussian_filter(fluid, 3) + 0.01), 3)
    return mask, _field(mask, mask - widening, loss, sham, rng)


LOSSES = {hippocampal: (0.15, 0.35), spread: (0.03, 0.08)}


def deform(scan, labels, disease, side, rng):
    """The scan with one `disease` and the sham of the other, or with None both shams; and the share that each took.

    The whole head also moves by a random part of a voxel, so that interpolation blurs all alike.
    """
    numbers = labels.data if side == "left" else np.where(np.isin(labels.data, (0, 1, 4)), labels.data, labels.data + 1)
    made = {
        edit.__name__: edit(numbers, rng.uniform(*limits), edit.__name__ != disease, rng)
        for edit, limits in LOSSES.items()
    }
    field = sum(field for _, field in made.values())
    losses = {f"{name}_loss": round(lost(mask, field), 3) for name, (mask, _) in made.items()}
    return scan.with_data(np.maximum(_pull(scan.data, field + rng.uniform(-0.5, 0.5, (3, 1, 1, 1)), 3), 0)), losses
