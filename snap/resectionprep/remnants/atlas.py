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
from resectionprep.imaging.masks import grown
from resectionprep.imaging.resampling import sample, sample_labels
from resectionprep.imaging.template import shipped_template
from resectionprep.imaging.volume import Volume
from resectionprep.imaging.warp import Warp
from resectionprep.parcellation.regions import Region
from resectionprep.tables import read_rows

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
    """An atlas file with its names. `maps` is true where each frame holds one region's weights."""

    source: Source
    regions: tuple[Region, ...]
    maps: bool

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
                    "If it is one probability map, scale it to run from 0 to 1."
                )
            return cls(source, tuple(region for region in names if region.index), maps=False)
        if frames == 1 and not names:
            names = (Region(1, atlas_name(path), "n/a", "n/a", "n/a", 1),)
        if not names:
            raise MissingInputError(f"{path} needs the names of its maps in {table}.")
        if len(names) != frames:
            raise BadDataError(f"{path} holds {frames} map(s), but {table} has {len(names)} rows.")
        # Index 0 is taken by the table's own first row.
        shift = names[0].index == 0
        return cls(source, tuple(replace(region, index=region.index + shift) for region in names), maps=True)

    def frames(self) -> Iterator[Volume]:
        if np.prod(self.source.image.shape[3:]) == 1:
            yield self.source.read()
        else:
            yield from map(self.source.read, range(len(self.regions)))

    def require_template_space(self) -> None:
        """Refuse an atlas that cannot be in MNI space: it would give plausible, wrong volumes."""
        path, template = self.source.path, shipped_template()
        named = re.search(r"(?:^|_)(?:tpl|space)-([A-Za-z0-9]+)", path.name)
        directions = self.source.grid.affine[:3, :3] / self.source.grid.spacing_mm
        points = np.concatenate(
            [frame.with_data(frame.data > 0.1 * frame.data.max()).points()[::7] for frame in self.frames()]
        )
        inside = len(points) and sample(template.brain_of(np.eye(4), 6), points, order=0).mean() > 0.93
        if (
            (named and not named[1].startswith("MNI"))
            or not inside
            or not np.allclose(directions, np.eye(3), atol=1e-3)
        ):
            raise BadDataError(
                f"{path} does not lie in MNI152 space. If it is in a subject's pre-op space, "
                "put sub-<label> in its file name, or {subject} in the path."
            )


def names_file(path: Path) -> Path:
    return path.with_name(re.sub(r"\.(nii(\.gz)?|mgz)$", "", path.name, flags=re.IGNORECASE) + ".tsv")


def atlas_name(path: Path) -> str:
    """The `atlas-` or `seg-` entity with any `desc-`; else the letters and digits of the file's name."""
    stem = re.sub(r"(sub|ses|tpl|space|res)-[^_]+_|_(dseg|probseg|mask)$", "", names_file(path).stem)
    name = re.sub(r"(^|_)(atlas|seg|desc|label)-|[^A-Za-z0-9]", "", stem)
    if not name or name.lower() in ("dkt", "dktnodes", "dktsurgical"):
        raise UsageError(f"{path} needs another name for its table: put atlas-<Name> in the file name.")
    return name


def atlas_volumes(atlas: Atlas, brain: Volume, removed: Volume, to_template: Warp | None) -> tuple[pd.DataFrame, float]:
    """Pre-op and resected mm³ by region, and the removed mm³ that lies in none of them.

    `brain` and `removed` lie on one grid. Without `to_template` the atlas lies in that grid's world.
    """
    where = brain.with_data(grown(brain, 4).data | (removed.data > 0))
    points = to_template.to_moving(where.points()) if to_template else where.points()
    gone, rows = removed.data[where.data] > 0, {}
    if atlas.maps:
        covered, top = np.zeros(gone.sum()), 0.0
        for region, frame in zip(atlas.regions, atlas.frames(), strict=True):
            weights, top = sample(frame, points), max(top, float(frame.data.max()))
            if frame.data.min() < -1e-3:
                raise BadDataError(f"{atlas.source.path} has negative values, so it is no probability map.")
            rows[region.index] = (weights.sum(dtype=float), weights[gone].sum(dtype=float))
            covered = np.maximum(covered, weights[gone])
        full = next((scale for scale in (1, 100, 255) if top <= scale * 1.001), top)
        volumes = pd.DataFrame.from_dict(rows, orient="index", columns=["preop_mm3", "resected_mm3"]) / full
        outside = float((1 - covered / full).sum())
    else:
        given = atlas.source.read()
        labels = pd.Series(sample_labels(given.with_data(given.data.astype(np.int32)), points))
        volumes = pd.DataFrame({"preop_mm3": labels.value_counts(), "resected_mm3": labels[gone].value_counts()})
        volumes, outside = volumes.fillna(0).drop(0, errors="ignore"), float((labels[gone] == 0).sum())
    if not (volumes["preop_mm3"] > 0).any():
        raise BadDataError(f"{atlas.source.path} does not overlap the brain.")
    return volumes[volumes["preop_mm3"] > 0] * brain.grid.voxel_mm3, outside * brain.grid.voxel_mm3
