"""Reading a volume on another grid, or at loose points. Outside its field of view a volume is 0."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from resectionprep.imaging.volume import Grid, Volume, bounding_box
from resectionprep.system.resources import in_parallel

POINTS_AT_ONCE = 100_000


def resample(volume: Volume, grid: Grid, order: int = 1) -> Volume:
    """Interpolate onto `grid`: order 0 keeps the data type, higher orders give float32."""
    from resectionprep.imaging.kernels import linear_on_grid, nearest_on_grid

    data, planes = np.empty(grid.shape, np.float32 if order else volume.data.dtype), 16
    compiled = volume.data.size and (order == 1 or (order == 0 and np.can_cast(data.dtype, np.float32)))
    source = volume.data.astype(np.float32, copy=False) if compiled else volume.data

    def fill(first: int) -> None:
        slab = (slice(first, first + planes), slice(None), slice(None))
        matrix = (np.linalg.inv(volume.affine) @ grid.crop(slab).affine)[:3]
        if compiled:
            values = np.empty(data[slab].shape, np.float32)
            (linear_on_grid if order else nearest_on_grid)(source[..., None], matrix, values)
            data[slab] = values
        else:
            ndimage.affine_transform(source, matrix, output=data[slab], order=order, mode="grid-constant")

    in_parallel(fill, range(0, grid.shape[0], planes))
    return Volume(data, grid.affine)


def downsample(volume: Volume, grid: Grid) -> Volume:
    """Interpolate onto a coarser grid, after smoothing away what it cannot hold."""
    spacing_mm = grid.spacing_mm.min()
    local = volume.crop(volume.grid.box_around(grid.corners(), 2 * spacing_mm))
    if not local.data.size:
        return Volume(np.zeros(grid.shape, np.float32), grid.affine)
    if 3 * local.grid.spacing_mm.max() < spacing_mm:  # Most of the smoothing, at an eighth of its cost.
        even = local.data[tuple(slice(n - n % 2) for n in local.grid.shape)]
        local = Volume(block_mean(even), local.grid.coarser(2).affine) if even.size else local
    return resample(local.smoothed(local.grid.blur_for(spacing_mm)), grid)


def resample_support(volume: Volume, grid: Grid, order: int = 1) -> Volume:
    """`resample` of a mostly zero volume, visiting only the box that can be non-zero."""
    data = np.zeros(grid.shape, np.float32 if order else volume.data.dtype)
    if volume.data.any():
        box = grid.box_around(volume.grid.crop(bounding_box(volume.data > 0, 1)).corners(), 1)
        if data[box].size:
            data[box] = resample(volume, grid.crop(box), order).data
    return Volume(data, grid.affine)


def block_mean(data: np.ndarray) -> np.ndarray:
    """Average 2×2×2 blocks: the values on `Grid.coarser(2)`."""
    data = data[0::2].astype(np.float32) + data[1::2]
    data = data[:, 0::2] + data[:, 1::2]
    return (data[:, :, 0::2] + data[:, :, 1::2]) / 8


def block_repeat(data: np.ndarray) -> np.ndarray:
    """Each voxel as a 2×2×2 block: back from `Grid.coarser(2)`."""
    return data.repeat(2, 0).repeat(2, 1).repeat(2, 2)


def by_chunks(function: Callable[[np.ndarray], np.ndarray], points: np.ndarray) -> np.ndarray:
    """`function` of (n, 3) points, for any number of `points` (..., 3): on all cores, and within the cache."""
    flat = points.reshape(-1, 3)
    if len(flat) <= POINTS_AT_ONCE:
        result = function(flat)
    else:
        result = np.concatenate(in_parallel(function, np.array_split(flat, -(-len(flat) // POINTS_AT_ONCE))))
    return result.reshape(points.shape[:-1] + result.shape[1:])


def sample(volume: Volume, points: np.ndarray, order: int = 1, mode: str = "grid-constant") -> np.ndarray:
    """Values at world `points` (..., 3). The `mode` "nearest" continues the edge."""
    if order == 1:
        return sample_channels(volume.with_data(volume.data[..., None]), points, mode == "nearest")[..., 0]
    to_voxels, output = np.linalg.inv(volume.affine)[:3], np.float32 if order else None

    def read(chunk: np.ndarray) -> np.ndarray:
        voxels = to_voxels[:, :3] @ chunk.T + to_voxels[:, 3:]
        return ndimage.map_coordinates(volume.data, voxels, output=output, order=order, mode=mode)

    return by_chunks(read, points)


def sample_channels(volume: Volume, points: np.ndarray, continued: bool = True) -> np.ndarray:
    """Linear interpolation (..., channels) of data (*shape, channels) at `points` (..., 3).

    The edge is `continued`, or else fades to 0.
    """
    from resectionprep.imaging.kernels import linear_at_points

    data, to_voxels = volume.data.astype(np.float32, copy=False), np.linalg.inv(volume.affine.astype(float))[:3]

    def read(chunk: np.ndarray) -> np.ndarray:
        values = np.zeros((len(chunk), data.shape[-1]), np.float32)
        if data.size:
            linear_at_points(data, to_voxels, chunk.astype(float, copy=False), continued, values)
        return values

    return by_chunks(read, points)


def in_view(grid: Grid, points: np.ndarray) -> np.ndarray:
    """Whether each world point (..., 3) lies in the grid's field of view."""
    voxels = apply_affine(np.linalg.inv(grid.affine), points)
    return np.all((voxels >= -0.5) & (voxels <= np.array(grid.shape) - 0.5), axis=-1)


def neighbours(grid: Grid, points: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the flat index and trilinear weight of each of the 8 voxels around `points` (n, 3)."""
    to_voxels = np.linalg.inv(grid.affine)[:3]
    voxels = (to_voxels[:, :3] @ points.T + to_voxels[:, 3:]).astype(np.float32)
    last = np.array(grid.shape, np.float32)[:, None] - 1
    voxels = np.clip(voxels, 0, last)
    low = np.minimum(np.floor(voxels), last - 1)
    weights = (low + 1 - voxels, voxels - low)
    first = np.ravel_multi_index(tuple(low.astype(np.intp)), grid.shape)
    for i, j, k in np.ndindex(2, 2, 2):
        offset = np.ravel_multi_index((i, j, k), grid.shape)
        yield first + offset, weights[i][0] * weights[j][1] * weights[k][2]


def sample_labels(labels: Volume, points: np.ndarray) -> np.ndarray:
    """The label with most trilinear weight at each of `points` (n, 3): smoother than the nearest voxel's."""
    if len(points) > POINTS_AT_ONCE:
        return by_chunks(partial(sample_labels, labels), points)
    flat = np.ravel(labels.data)
    found, weights = map(
        np.array,
        zip(*((flat[index], weight) for index, weight in neighbours(labels.grid, points)), strict=True),
    )
    result = found[0].copy()
    mixed = np.flatnonzero((found != result).any(0))
    found, weights = found[:, mixed], weights[:, mixed]
    votes = np.array([((found == candidate) * weights).sum(0) for candidate in found])
    result[mixed] = found[votes.argmax(0), np.arange(len(mixed))]
    return result * in_view(labels.grid, points)


def resample_labels(labels: Volume, grid: Grid) -> Volume:
    """Labels on another grid, by `sample_labels`."""
    if labels.grid.matches(grid):
        return labels
    near = labels.with_data(ndimage.maximum_filter(labels.data > 0, 3).astype(np.uint8))
    where = resample(near, grid, order=0)
    result = np.zeros(grid.shape, labels.data.dtype)
    result[where.data > 0] = sample_labels(labels, where.points())
    return Volume(result, grid.affine)


def stretch(field: np.ndarray, shape: tuple[int, ...], step: float) -> np.ndarray:
    """Linear upsampling to `shape` of a field whose samples lie `step` voxels apart, from voxel 0."""
    for size in shape:
        position = np.arange(size, dtype=np.float32) / np.float32(step)
        weights = np.maximum(1 - np.abs(position - np.arange(field.shape[0], dtype=np.float32)[:, None]), 0)
        field = np.tensordot(field, weights, axes=(0, 0))
    return field
