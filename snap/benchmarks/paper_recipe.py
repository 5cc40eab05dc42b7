"""The baseline for speed, after Arnold et al. (2022): paper_recipe.py POSTOP PREOP CAVITY

Three EfficientNet-B1 U-Nets see every slice at 256×256, and ANTsPy's default SyN runs with the cavity masked. Random
weights take as long as trained ones but find nothing, so the true cavity is given.
There is no parcellation and no report.
"""

import sys
import tempfile

import ants
import numpy as np
from keras import ops

from resectionprep.networks.efficientnet import EfficientUNet

postop, preop, cavity = map(ants.image_read, sys.argv[1:])
scan, votes = postop.numpy() / postop.max(), np.zeros(postop.shape, np.uint8)
for axis in range(3):
    slices = np.moveaxis(scan, axis, 0)[..., None]
    answers = EfficientUNet().build().predict(ops.image.resize(slices, (256, 256)), batch_size=16, verbose=0)
    votes += np.moveaxis(np.asarray(ops.image.resize(answers, slices.shape[1:3]))[..., 0] > 0, 0, axis)
with tempfile.TemporaryDirectory() as scratch:
    outside = postop.new_image_like((cavity.numpy() == 0).astype(np.float32))
    ants.registration(postop, preop, "SyN", mask=outside, outprefix=f"{scratch}/")
