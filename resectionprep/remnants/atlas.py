"""Tables for the user's own atlases: label images, and overlapping or probabilistic maps."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from resectionprep.errors import BadDataError, MissingInputError, UsageError
from resectionprep.imaging.conform import Source
from resectionprep.imaging.masks import dilated
from resectionprep.imaging.resampling import sample, sample_labels
from resectionprep.imaging.template import shipped_template
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.imaging.warp import Warp
from resectionprep.parcellation.regions import Region
from resectionprep.remnants.coverage import Gaps, known_volumes
from resectionprep.system.files import entities
from resectionprep.system.tables import read_rows

MAX_MAPS = 1024
_SIDES = {"l": "L", "lh": "L", "left": "L", "r": "R", "rh": "R", "right": "R"}


def read_names(path: Path) -> tuple[Region, ...]:
    """The regions in a table with `index` and `name` columns."""
    regions: dict[int, Region] = {}
    for line, row in read_rows(path, ("index", "name")):
        number = re.fullmatch(r"(\d+)([.,]0+)?", row["index"])
        if not number or not row["name"] or int(number[1]) in regions:
            raise BadDataError(f"{path}, line {line}: each row needs a name and a whole index of its own.")
        index, side = int(number[1]), _SIDES.get(row.get("hemisphere", "").lower(), "n/a")
        regions[index] = Region(index, row["name"], side, "n/a", "n/a", index)
    return tuple(regions[index] for index in sorted(regions))


@dataclass(frozen=True, eq=False)
class Atlas:
    """An atlas file with its names.

    Where each frame holds one region's weights, `full_weight` is the value that stands for a whole voxel.
    """

    source: Source
    regions: tuple[Region, ...]
    full_weight: float | None = None

    @property
    def name(self) -> str:
        return atlas_name(self.source.path)

    @classmethod
    def open(cls, path: Path) -> Atlas:
        source, table = Source.open(path), names_file(path)
        names = read_names(table) if table.exists() else ()
        frames = int(np.prod(source.image.shape[3:]))
        if frames > MAX_MAPS:
            raise BadDataError(f"{path} has {frames} maps, past the limit of {MAX_MAPS}.")
        values = np.unique(source.read().data) if frames == 1 else None
        labelled = values is not None and np.array_equal(values, np.rint(values)) and values.min() >= 0
        if values is not None and labelled and (names or np.count_nonzero(values) > 1):
            if unnamed := sorted(set(values.astype(int).tolist()) - {0} - {region.index for region in names}):
                raise BadDataError(
                    f"{path} has labels that {table} does not name (or that file is missing): {unnamed[:8]}. "
                    "If it is one probability map, scale it to run from 0 to 1. A statistical map needs a threshold."
                )
            return cls(source, tuple(region for region in names if region.index))
        if frames == 1 and not names:
            names = (Region(1, atlas_name(path), "n/a", "n/a", "n/a", 1),)
        if not names:
            raise MissingInputError(f"{path} needs the names of its maps in {table}.")
        if len(names) != frames:
            raise BadDataError(f"{path} holds {frames} map(s), but {table} has {len(names)} rows.")
        # Index 0 is taken by the table's own first row.
        shift = names[0].index == 0
        regions = tuple(replace(region, index=region.index + shift) for region in names)
        return cls(source, regions, full_weight=_full_weight(source))

    def frames(self) -> Iterator[Volume]:
        return _frames(self.source)

    def require_template_space(self) -> None:
        """Refuse an atlas that cannot be in MNI space: it would give plausible, wrong volumes."""
        path, template = self.source.path, shipped_template()
        named = named_space(path)
        directions = self.source.grid.affine[:3, :3] / self.source.grid.spacing_mm
        points = np.concatenate(
            [frame.with_data(frame.data > 0.1 * frame.data.max()).points()[::7] for frame in self.frames()]
        )
        inside = len(points) and sample(template.brain_of(np.eye(4), 6), points, order=0).mean() > 0.93
        if (named and not named.startswith("MNI")) or not inside or not np.allclose(directions, np.eye(3), atol=1e-3):
            raise BadDataError(
                f"{path} does not lie in MNI152 space. If it is in a subject's pre-op space, "
                "put sub-<label> in its file name, or {subject} in the path."
            )


def _frames(source: Source) -> Iterator[Volume]:
    count = int(np.prod(source.image.shape[3:]))
    return map(source.read, range(count) if count > 1 else [None])


def _full_weight(source: Source) -> float:
    """The value that stands for a whole voxel in masks or probability maps. Any other map is refused."""
    low, top, whole_numbers = np.inf, 0.0, True
    for frame in _frames(source):
        if (values := frame.data[frame.data != 0]).size:
            low, top = min(low, float(values.min())), max(top, float(values.max()))
            whole_numbers &= bool(np.allclose(values, np.rint(values), atol=1e-3, rtol=0))
    if low >= -1e-3:
        if top <= 1.001 or low == top:
            return max(top, 1)
        for scale in (100, 255):
            # Percentages and bytes are whole numbers, or else reach their scale. A t or z map does neither.
            if (0.5 if whole_numbers else 0.99) * scale <= top <= 1.001 * scale:
                return scale
    raise BadDataError(
        f"{source.path} has values from {low:g} to {top:g}, so it is neither a mask nor a probability map. "
        "If it is a statistical map, threshold it and save it as a mask; else scale it to run from 0 to 1."
    )


def named_space(path: Path) -> str:
    """The template or space in a file's name; empty if it has none."""
    named = entities(path.name)
    return named.get("template") or named.get("space", "")


def names_file(path: Path) -> Path:
    return path.with_name(re.sub(r"\.(nii(\.gz)?|mgz)$", "", path.name, flags=re.IGNORECASE) + ".tsv")


def atlas_name(path: Path) -> str:
    """The `atlas-` or `seg-` entity with any `desc-`; else the letters and digits of the file's name."""
    stem = re.sub(r"(sub|ses|tpl|space|res)-[^_]+_|_(dseg|probseg|mask)$", "", names_file(path).stem)
    name = re.sub(r"(^|_)(atlas|seg|desc|label)-|[^A-Za-z0-9]", "", stem)
    if not name or name.lower() in ("dkt", "dktnodes", "dktsurgical"):
        raise UsageError(f"{path} needs another name for its table: put atlas-<Name> in the file name.")
    return name


def to_drawn_atlas(atlas: Atlas, scan: Source) -> Warp | None:
    """From a scan's world to that of an atlas drawn on it; None unless the scan's sform and qform differ."""
    to_atlas = np.linalg.inv(scan.to_world(atlas.source))
    return None if np.array_equal(to_atlas, np.eye(4)) else Warp.of_linear(to_atlas, Grid((2, 2, 2), np.eye(4)))


def atlas_volumes(
    atlas: Atlas, brain: Volume, removed: Volume, to_atlas: Warp | None, gaps: Gaps
) -> tuple[pd.DataFrame, float]:
    """Pre-op and resected mm³ by region, NaN where `gaps` hide them, and the removed mm³ that lies in no region.

    `brain` and `removed` lie on one grid. Without `to_atlas` the atlas lies in that grid's world.
    """
    where = brain.with_data(dilated(brain, 4).data | (removed.data > 0))
    points, at_gaps = (to_atlas.to_moving(part) if to_atlas else part for part in (where.points(), gaps.points))
    gone, rows, gap_rows = removed.data[where.data] > 0, {}, {}
    if full := atlas.full_weight:
        covered = np.zeros(gone.sum())
        for region, frame in zip(atlas.regions, atlas.frames(), strict=True):
            weights = sample(frame, points) / full
            rows[region.index] = (weights.sum(dtype=float), weights[gone].sum(dtype=float))
            gap_rows[region.index] = gaps.amounts.mul(sample(frame, at_gaps) / full, axis=0).sum()
            covered = np.maximum(covered, weights[gone])
        volumes = pd.DataFrame.from_dict(rows, orient="index", columns=["preop_mm3", "resected_mm3"])
        outside, hidden = float((1 - covered).sum()), pd.DataFrame(gap_rows).T
    else:
        given = atlas.source.read()
        given = given.with_data(given.data.astype(np.int32))
        labels = pd.Series(sample_labels(given, points))
        volumes = pd.DataFrame({"preop_mm3": labels.value_counts(), "resected_mm3": labels[gone].value_counts()})
        volumes, outside = volumes.fillna(0).drop(0, errors="ignore"), float((labels[gone] == 0).sum())
        hidden = gaps.amounts.groupby(sample(given, at_gaps, order=0)).sum()
    if not (volumes["preop_mm3"] > 0).any():
        raise BadDataError(f"{atlas.source.path} does not overlap the brain.")
    voxel_mm3 = brain.grid.voxel_mm3
    return known_volumes(volumes[volumes["preop_mm3"] > 0] * voxel_mm3, hidden), outside * voxel_mm3
