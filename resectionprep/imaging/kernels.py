"""Interpolation, compiled by Numba. It is about five times as fast as SciPy's.

A `matrix` (3, 4) takes the places that are asked for to the voxel indices of `data`. Nothing here checks an array's
shape: call these through `resampling`.
"""

from collections.abc import Callable

import numpy as np
from numba import njit, types

_MATRIX = types.Array(types.float64, 2, "C", readonly=True)
_POINTS = types.Array(types.float64, 2, "A", readonly=True)
_DATA = types.Array(types.float32, 4, "A", readonly=True)


def _compiled(*arguments: types.Type) -> Callable:
    def compile_now(function: Callable) -> Callable:
        try:
            return njit(arguments, nogil=True, cache=True)(function)
        except RuntimeError:  # Nowhere to keep the code, as in a container with no home folder.
            return njit(arguments, nogil=True)(function)

    return compile_now


@njit
def _along(matrix: np.ndarray, axis: int, a: float, b: float, c: float) -> float:
    return matrix[axis, 0] * a + matrix[axis, 1] * b + matrix[axis, 2] * c + matrix[axis, 3]


@njit
def _sides(at: float, size: int, continued: bool) -> tuple:
    """Along one axis, the voxel on either side of a place, and their weights. Both lie in the array, even for NaN."""
    if 0 <= at < size - 1:
        low = np.int64(at)
        return np.uint64(low), np.uint64(low + 1), 1 - (at - low), at - low
    edge = size - 1 if at > 0 else 0
    return np.uint64(edge), np.uint64(edge), 1.0 if continued else 1 - abs(at - edge) if -1 < at < size else 0.0, 0.0


@njit(forceinline=True)
def _blend(data: np.ndarray, x: tuple, y: tuple, z: tuple, channel: int) -> float:
    (i, ii, u, uu), (j, jj, v, vv), (k, kk, w, ww), c = x, y, z, np.uint64(channel)
    near = v * (w * data[i, j, k, c] + ww * data[i, j, kk, c]) + vv * (w * data[i, jj, k, c] + ww * data[i, jj, kk, c])
    far = v * (w * data[ii, j, k, c] + ww * data[ii, j, kk, c])
    return u * near + uu * (far + vv * (w * data[ii, jj, k, c] + ww * data[ii, jj, kk, c]))


@_compiled(_DATA, _MATRIX, types.float32[:, :, ::1])
def linear_on_grid(data: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with the first channel's values at its own voxel indices. Beyond `data` lie zeros."""
    for i, j in np.ndindex(out.shape[:2]):
        for k in range(out.shape[2]):
            x = _sides(_along(matrix, 0, i, j, k), data.shape[0], False)
            y = _sides(_along(matrix, 1, i, j, k), data.shape[1], False)
            z = _sides(_along(matrix, 2, i, j, k), data.shape[2], False)
            out[i, j, k] = _blend(data, x, y, z, 0)


@_compiled(_DATA, _MATRIX, _POINTS, types.boolean, types.float32[:, ::1])
def linear_at_points(
    data: np.ndarray, matrix: np.ndarray, points: np.ndarray, continued: bool, out: np.ndarray
) -> None:
    """Fill `out` (n, channels) with the values at `points` (n, 3). The edge is `continued`, or fades to zero."""
    for n in range(len(points)):
        a, b, c = points[n, 0], points[n, 1], points[n, 2]
        x = _sides(_along(matrix, 0, a, b, c), data.shape[0], continued)
        y = _sides(_along(matrix, 1, a, b, c), data.shape[1], continued)
        z = _sides(_along(matrix, 2, a, b, c), data.shape[2], continued)
        for channel in range(data.shape[3]):
            out[n, channel] = _blend(data, x, y, z, channel)


@_compiled(_DATA, _MATRIX, types.float32[:, :, ::1])
def nearest_on_grid(data: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    """As `linear_on_grid`, with the nearest voxel's value."""
    for i, j in np.ndindex(out.shape[:2]):
        for k in range(out.shape[2]):
            x, y, z = (
                _along(matrix, 0, i, j, k) + 0.5,
                _along(matrix, 1, i, j, k) + 0.5,
                _along(matrix, 2, i, j, k) + 0.5,
            )
            inside = 0 <= x < data.shape[0] and 0 <= y < data.shape[1] and 0 <= z < data.shape[2]
            out[i, j, k] = data[np.uint64(x), np.uint64(y), np.uint64(z), 0] if inside else 0
