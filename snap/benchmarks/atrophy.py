"""Simulated left mesial temporal atrophy, and sham warps, made in a T1w with the help of its MUSE labels."""

import numpy as np
from scipy import fft, ndimage

LEFT_HIPPOCAMPUS = 48
LEFT_NEIGHBOURS = (32, 117, 171)  # Amygdala, entorhinal cortex and parahippocampal gyrus.
LEFT_TEMPORAL_HORN = 50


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


def deform(scan, labels, loss, sham, rng):
    """Shrink the left hippocampus by the share `loss` and its neighbours by a third of that; the horn widens.

    A `sham` moves the same tissue just as far, and keeps its volume. Either way the whole head also moves by a random
    part of a voxel, so that interpolation blurs all alike. Returns the scan, and the loss that its labels measure.
    """
    hippocampus = (labels.data == LEFT_HIPPOCAMPUS).astype(np.float32)
    shrinking = hippocampus + np.isin(labels.data, LEFT_NEIGHBOURS) / 3
    horn = labels.data == LEFT_TEMPORAL_HORN
    field = _field_with_divergence(ndimage.gaussian_filter(shrinking - horn, 0.5))

    def lost(field):
        return 1 - _pull(hippocampus, field, 1).sum() / hippocampus.sum()

    field *= loss
    for _ in range(3):
        field *= loss / lost(field)
    if sham:
        near = ndimage.binary_dilation(shrinking > 0, iterations=2)
        swirl = _swirl(ndimage.gaussian_filter(near.astype(float), 3), 4, rng)
        field = swirl * np.linalg.norm(field[:, near]) / np.linalg.norm(swirl[:, near])
    field += rng.uniform(-0.5, 0.5, (3, 1, 1, 1))
    return scan.with_data(np.maximum(_pull(scan.data, field, 3), 0)), float(lost(field))
