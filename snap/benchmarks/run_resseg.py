"""Run resseg in its own environment: run_resseg.py DATA SCAN MASK [SCAN MASK ...].

As with resseg-mni, each scan is first aligned to Colin27 by ANTsPy's default affine registration.
"""

import sys
import tempfile
import time
from pathlib import Path

import ants
import torch
from resseg.inference import segment_resection
from resseg.model import ressegnet

data, *files = map(Path, sys.argv[1:])
model = ressegnet(pretrained=False)
model.load_state_dict(torch.load(data / "peer/resseg_self_semi_37.pth", map_location="cpu", weights_only=True))
colin = ants.image_read(str(data / "train/heads_1mm/colin27_T1w.nii.gz"))
for scan, mask in zip(files[::2], files[1::2], strict=True):
    began, image = time.monotonic(), ants.image_read(str(scan))
    with tempfile.TemporaryDirectory() as scratch:
        found = ants.registration(colin, image, "Affine", outprefix=f"{scratch}/")
        ants.image_write(found["warpedmovout"], f"{scratch}/aligned.nii")
        segment_resection(f"{scratch}/aligned.nii", model, f"{scratch}/mask.nii", show_progress=False)
        back = ants.apply_transforms(
            image, ants.image_read(f"{scratch}/mask.nii"), found["invtransforms"], whichtoinvert=[True]
        )
    ants.image_write((back > 0.5).clone("unsigned char"), str(mask))
    print(f"{scan.name}: {time.monotonic() - began:.0f} s", flush=True)
