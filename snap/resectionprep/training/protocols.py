"""What each labelling protocol in the training data tells about our tissues, structures and sides."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from resectionprep.parcellation.encoding import STRUCTURES, TISSUE_OF_STRUCTURE, TISSUES
from resectionprep.parcellation.regions import REGIONS, indices

ANY_TISSUE = 2 ** len(TISSUES) - 1
_CORTEX = tuple(index for index in indices("cortex") if index < 2000)

# Desikan-Killiany regions that DKT drops or redraws, and the DKT regions they may fall in.
_DK_TO_DKT = {
    1: (30, 15, 8), 32: (28, 27, 14), 33: (30, 15, 9, 6), 27: (27, 28, 20, 19, 12), 14: (14, 28, 26, 12),
    28: (28, 2, 26), 35: (35, 12, 30), 12: (12, 19, 35), 19: (19, 12, 20), 25: (25, 5), 29: (29, 25, 5, 11, 22),
    7: (7, 9, 11), 6: (6, 7),
}  # fmt: skip

# MUSE's cortical regions, by their right-hand number (left is one more), and the DKT regions they overlap.
_MUSE_CORTEX = {
    100: (2, 26, 28), 102: (35, 12), 104: (12, 27), 106: (8, 31), 108: (21,), 112: (22, 24, 18), 114: (5,),
    116: (6,), 118: (18, 20, 12), 120: (28, 27, 14, 12), 122: (7,), 124: (14, 12), 128: (11,), 132: (9,),
    134: (13,), 136: (19, 12), 138: (2, 23, 28, 17), 140: (14, 28), 142: (3, 27), 144: (8, 11), 146: (12,),
    148: (17, 22), 150: (17, 24), 152: (28,), 154: (15,), 156: (11,), 160: (7, 11, 13), 162: (18,),
    164: (19, 20, 12), 166: (10, 23, 25), 168: (25,), 170: (16, 6), 172: (35,), 174: (31, 22), 176: (22,),
    178: (12,), 180: (30,), 182: (24,), 184: (30, 31), 186: (14, 26), 190: (28,), 192: (28, 17), 194: (31,),
    196: (29, 11, 8), 198: (29,), 200: (30,), 202: (30, 15, 9, 6), 204: (20,), 206: (34,),
}  # fmt: skip
# (right, left) in MUSE, and FreeSurfer's left label.
_MUSE_PAIRS = {
    (23, 30): 26, (31, 32): 18, (36, 37): 11, (38, 39): 8, (40, 41): 7, (47, 48): 17, (49, 50): 5, (51, 52): 4,
    (55, 56): 13, (57, 58): 12, (59, 60): 10, (61, 62): 28, (81, 82): 2, (83, 84): 2, (85, 86): 2, (87, 88): 2,
    (89, 90): 2, (91, 92): 2,
}  # fmt: skip
_MUSE_MIDLINE = {0: (0,), 4: (14,), 11: (15,), 35: (16,), 46: (0, 24), 71: (8,), 72: (8,), 73: (8,), 95: (2,)}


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
        known.update({left: (structures, -1), right: (structures, 1)})

    if name == "muse":
        known.update({label: (structures, 0) for label, structures in _MUSE_MIDLINE.items()})
        for (right, left), structure in _MUSE_PAIRS.items():
            pair(left, right, (4, 31) if structure == 4 else (structure,))
        for right, regions in _MUSE_CORTEX.items():
            pair(right + 1, right, tuple(1000 + region for region in regions))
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
        for number, regions in _DK_TO_DKT.items():
            pair(1000 + number, 2000 + number, tuple(1000 + region for region in regions))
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
