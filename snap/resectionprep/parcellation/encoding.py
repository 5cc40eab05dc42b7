"""What the parcellation network takes and gives.

It works on `COARSE` (2 mm), with the eight 1 mm voxels of each block as channels. It answers three
questions: the tissue of each 1 mm voxel, the structure within each tissue, and the side. Left and right
thus share their training examples, and a label set that answers only one question is still of use.
"""

import numpy as np

from resectionprep.imaging.volume import Grid
from resectionprep.parcellation.regions import BY_INDEX, REGIONS

TISSUES = ("background", "white", "cortex", "fluid", "hippocampus", "amygdala", "deep", "cerebellum")
# Each structure goes by its left or midline label.
STRUCTURES = np.array([0, *(region.index for region in REGIONS if region.hemisphere != "R")], np.int16)
TISSUE_OF_STRUCTURE = np.array([0, *(TISSUES.index(BY_INDEX[index].tissue) for index in STRUCTURES[1:])])

INPUTS = 12
TISSUE_CHANNELS = slice(0, 8 * len(TISSUES))
STRUCTURE_CHANNELS = slice(TISSUE_CHANNELS.stop, TISSUE_CHANNELS.stop + len(STRUCTURES))
RIGHT_CHANNEL = STRUCTURE_CHANNELS.stop
OUTPUTS = RIGHT_CHANNEL + 1


def encode(image: np.ndarray, grid: Grid) -> np.ndarray:
    """Network input for a standardised `image` on `grid`, a 1 mm grid in template space."""
    a, b, c = (n // 2 for n in image.shape)
    blocks = image.reshape(a, 2, b, 2, c, 2).transpose(0, 2, 4, 1, 3, 5).reshape(a, b, c, 8)
    x, y, z = grid.coarser(2).coordinates()
    place = np.stack([np.tanh(x / 12), np.abs(x) / 35 - 1, (y + 18) / 50, (z - 10) / 45], axis=-1)
    return np.concatenate([2 * blocks - 1, place], axis=-1, dtype=np.float32)


def tissue_logits(output: np.ndarray) -> np.ndarray:
    """The tissue logits of a network output, unpacked to 1 mm: (*shape, tissues)."""
    a, b, c = output.shape[:3]
    blocks = output[..., TISSUE_CHANNELS].reshape(a, b, c, 2, 2, 2, len(TISSUES))
    return blocks.transpose(0, 3, 1, 4, 2, 5, 6).reshape(2 * a, 2 * b, 2 * c, len(TISSUES))
