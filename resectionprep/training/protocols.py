"""What each labelling protocol in the training data tells about our tissues, structures and sides."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from resectionprep.parcellation.encoding import STRUCTURES, TISSUE_OF_STRUCTURE, TISSUES
from resectionprep.parcellation.regions import REGIONS, indices

ANY_TISSUE = 2 ** len(TISSUES) - 1
_CORTEX = tuple(index for index in indices("cortex") if index < 2000)
# For each label of MUSE, and each Desikan-Killiany region that DKT redraws: the left-hand structures that it may be.
_OVERLAPS = pd.read_csv(Path(__file__).with_suffix(".tsv"), sep="\t", index_col="protocol")


@dataclass(frozen=True, eq=False)
class Protocol:
    """Look-up tables by label. A label that a protocol does not describe may be anything."""

    tissues: np.ndarray  # One bit for each tissue that it may be.
    structures: np.ndarray  # (labels, structures): those it may be; none where it says nothing.
    side: np.ndarray  # -1 left, 1 right, 0 not said.
    slack_mm: float  # How far its tissue borders may lie from FreeSurfer's.


def _meanings(name: str) -> dict[int, tuple[tuple[int, ...], int]]:
    """For each label: the structures that it may be, and its side."""
    known: dict[int, tuple[tuple[int, ...], int]] = {}

    def pair(left: int, right: int, structures: tuple[int, ...]) -> None:
        known.update({left: (structures, -1), right: (structures, int(left != right))})

    def add_overlaps() -> None:
        for left, right, may_be in _OVERLAPS.loc[name].to_numpy():
            pair(left, right, tuple(map(int, may_be.split())))

    if name == "muse":
        add_overlaps()
        return known

    for region in REGIONS:
        if region.hemisphere == "L":
            pair(region.index, region.mirror, (region.index,))
        elif region.hemisphere != "R":
            known[region.index] = ((region.index,), 0)
    known.update({label: ((0,), 0) for label in (0, 85, *range(500, 600))})
    known.update({label: ((2,), 0) for label in (77, *range(251, 256))})
    pair(3, 42, _CORTEX)
    if name == "dk":
        add_overlaps()
    if name == "head":  # These maps call all fluid around the brain CSF, and have no choroid plexus.
        known[24] = ((0, 24), 0)
        pair(4, 43, (4, 31))
    if name == "cerebra":
        known[0] = ((0, 2, 24), 0)
    return known


@cache
def protocol(name: str) -> Protocol:
    """One of dkt, dk, aseg, head (SynthSeg's whole-head maps), cerebra, muse and model (our own)."""
    size = 2036
    tissues, side = np.full(size, ANY_TISSUE, np.uint8), np.zeros(size, np.int8)
    structures = np.zeros((size, len(STRUCTURES)), bool)
    for label, (allowed, hand) in _meanings(name).items():
        chosen = np.isin(STRUCTURES, allowed)
        kinds = np.unique(TISSUE_OF_STRUCTURE[chosen])
        tissues[label], side[label] = np.sum(1 << kinds), hand
        structures[label] = chosen & (len(kinds) == 1)
    if name == "model":  # Its own mistakes among regions would only be learnt again.
        structures[1000:] = False
    return Protocol(tissues, structures, side, {"muse": 2.0, "cerebra": 2.0, "model": 1.0}.get(name, 0.0))
