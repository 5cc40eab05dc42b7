"""The regions of the remnant table, in FreeSurfer's numbering and spelling."""

import csv
import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from resectionprep.data import DATA
from resectionprep.imaging.resampling import resample
from resectionprep.imaging.volume import Grid, Volume, bounding_box


@dataclass(frozen=True)
class Region:
    """`mirror` is the same structure on the other side; a midline structure is its own mirror."""

    index: int
    name: str
    hemisphere: str
    tissue: str
    lobe: str
    mirror: int

    @property
    def spellings(self) -> tuple[str, ...]:
        """`name`, and then what older releases of FreeSurfer call the same label."""
        older = ("-Proper", "-Proper*") if self.name.endswith("-Thalamus") else ()
        return (self.name, *(self.name + ending for ending in older))

    @property
    def title(self) -> str:
        """The name in plain words: "Left inferior temporal" for ctx-lh-inferiortemporal."""
        name = self.name.replace("ctx-lh-", "Left-").replace("ctx-rh-", "Right-").replace("VentralDC", "ventral DC")
        words = r"(caudal|rostral|anterior|posterior|inferior|superior|middle|lateral|medial|isthmus|transverse|pars)"
        return re.sub(words + r"(?=[a-z])", r"\1 ", name).replace("-", " ").capitalize().replace(" dc", " DC")


def _read() -> tuple[Region, ...]:
    with (DATA / "regions.tsv").open(encoding="utf-8") as table:
        return tuple(
            Region(int(r["index"]), r["name"], r["hemisphere"], r["tissue"], r["lobe"], int(r["mirror"]))
            for r in csv.DictReader(table, delimiter="\t")
        )


REGIONS = _read()
BY_INDEX = {region.index: region for region in REGIONS}
HIPPOCAMPUS = {"L": 17, "R": 53}
GREY = ("cortex", "hippocampus", "amygdala", "deep", "cerebellum")
LOBES = ("frontal", "temporal", "parietal", "occipital", "insula", "cingulate")


def _nodes(hemisphere: str, *tissues: str) -> list[Region]:
    return [region for region in REGIONS if region.hemisphere == hemisphere and region.tissue in tissues]


# MRtrix sizes a matrix by the largest node present, so the last is one that no epilepsy surgeon removes.
_DEEP = ("deep", "hippocampus", "amygdala")
_LEFT_NODES = _nodes("L", "cortex") + _nodes("L", "cerebellum") + _nodes("L", *_DEEP)
NODES = (*_LEFT_NODES, *_nodes("R", *_DEEP), *_nodes("R", "cortex"), *_nodes("R", "cerebellum"))

# Indexed by a label image, MIRROR swaps left and right.
MIRROR = np.zeros(max(BY_INDEX) + 1, np.int16)
MIRROR[list(BY_INDEX)] = [region.mirror for region in REGIONS]


def indices(*tissues: str) -> list[int]:
    return [region.index for region in REGIONS if region.tissue in tissues]


def select(labels: np.ndarray, wanted: Iterable[int]) -> np.ndarray:
    """`np.isin` for label images, by look-up."""
    table = np.zeros(len(MIRROR), bool)
    table[list(wanted)] = True
    return table[labels]


def territories(labels: Volume) -> Volume:
    """At 2 mm, the label of the nearest grey matter: what white matter, fluid or a cavity belongs with."""
    coarse = resample(labels, Grid.around(labels.grid.crop(bounding_box(labels.data > 0)).corners(), 2.0), order=0)
    seeds = select(coarse.data, indices(*GREY))
    return coarse.with_data(coarse.data[*ndimage.distance_transform_edt(~seeds, None, False, return_indices=True)])


def adopt(labels: Volume) -> Volume:
    """Bring FreeSurfer-numbered labels from elsewhere to our regions; what we do not list becomes 0.

    The corpus callosum and white-matter hypointensities join the nearest cerebral white matter.
    """
    given = np.rint(labels.data).astype(np.int32)
    given[given == 6], given[given == 45] = 8, 47  # Cerebellar cortex, as Mindboggle and ANTsPyNet number it.
    ours = np.where(np.isin(given, list(BY_INDEX)), given, 0).astype(np.int16)
    sideless = np.isin(given, (77, 78, 79, *range(251, 256)))
    if sideless.any():
        box = bounding_box(sideless, 5)
        if (white := select(ours[box], (2, 41))).any():
            nearest = ndimage.distance_transform_edt(~white, return_distances=False, return_indices=True)
            ours[box][sideless[box]] = ours[box][*nearest[:, sideless[box]]]
    return labels.with_data(ours)
