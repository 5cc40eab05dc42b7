"""Making a FLAIR, T2w or CT comparable with the same person's T1w, so that the same registration and checks apply."""

import numpy as np
import pandas as pd

from resectionprep.imaging.intensity import CEILING
from resectionprep.imaging.resampling import sample
from resectionprep.imaging.template import shipped_template
from resectionprep.imaging.volume import Volume

_BINS, _AROUND_MM, _CT_NOISE_MM = 60, 5, 1.0


def windowed(ct: Volume, to_template: np.ndarray) -> Volume:
    """A CT in a window for the brain, with tissue near 0.8 and fluid near 0.3. It has no bias field to remove."""
    ct = ct.smoothed(ct.grid.blur_for(2.355 * _CT_NOISE_MM))
    fluid, tissue = np.percentile(sample(ct, shipped_template().brain_of(to_template).points()), [4, 50])
    return ct.with_data(np.clip(0.3 + 0.5 * (ct.data - fluid) / max(tissue - fluid, 1e-6), 0.02, CEILING))


def like_t1w(scan: Volume, to_template: np.ndarray, t1w: Volume) -> Volume:
    """A `scan` in which each brightness is replaced by the usual one of those voxels on a `t1w` in the same world."""
    points = shipped_template().brain_of(to_template, _AROUND_MM).points()
    pairs = pd.DataFrame({"own": sample(scan, points), "t1w": sample(t1w, points)}).query("own > 0 and t1w > 0")
    usual = pairs.groupby(pd.qcut(pairs["own"], _BINS, duplicates="drop"), observed=True).median()
    return scan.with_data(np.interp(scan.data, usual["own"], usual["t1w"]).astype(np.float32) * (scan.data > 0))
