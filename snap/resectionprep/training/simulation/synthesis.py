"""A T1-weighted image drawn from a label map."""

import numpy as np

from resectionprep.imaging.volume import Volume
from resectionprep.parcellation.regions import indices
from resectionprep.training.simulation.fields import noise

# Brightness against white matter, by FreeSurfer label; 502 and up are SynthSeg's tissues outside the brain.
_BRIGHTNESS = (
    (1.0, (2, 41, 7, 46, 85, *range(251, 256))),
    (0.92, (13, 52, 16, 28, 60)),
    (0.82, (10, 49, 12, 51, 77)),
    (0.70, (11, 50, 26, 58, 8, 47)),
    (0.62, (3, 42, 1000, 2000, 17, 53, 18, 54, *indices("cortex"))),
    (0.45, (31, 63, 30, 62, 25, 57, 136, 137, 163, 164)),
    (0.20, (4, 43, 5, 44, 14, 15, 24, 72)),
)


def render_t1w(labels: Volume, rng: np.random.Generator) -> Volume:
    table = np.zeros(2036, np.float32)
    table[500:600] = rng.uniform(0.05, 0.7, 100)
    for brightness, members in _BRIGHTNESS:
        table[list(members)] = brightness
    texture = 1 + 0.03 * noise(labels.grid, 3, rng) + 0.03 * noise(labels.grid, 10, rng)
    return labels.with_data(table[labels.data] * texture).smoothed(0.6)
