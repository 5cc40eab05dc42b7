"""The bundled parcellator: Dice against FreeSurfer and hand labels, atrophy, repeatability, and time."""

import sys
import tempfile
import time

import numpy as np
import pandas as pd
from common import arguments, judge, labels_of, prepared, show
from scipy import ndimage

from resectionprep.data import DATA
from resectionprep.imaging.conform import conform
from resectionprep.imaging.itk import to_ants
from resectionprep.imaging.masks import dice, volume_mm3
from resectionprep.imaging.resampling import resample_labels
from resectionprep.imaging.volume import bounding_box
from resectionprep.networks.folder import Network
from resectionprep.parcellation.builtin import parcellate
from resectionprep.parcellation.regions import LOBES, REGIONS, indices
from resectionprep.training.simulation.anatomy import shrink
from resectionprep.training.simulation.fields import warp

STRUCTURES = {
    "hippocampus": (17, 53),
    "amygdala": (18, 54),
    "entorhinal": (1006, 2006),
    "parahippocampal": (1016, 2016),
    "62 cortical": indices("cortex"),
}
LOSSES = (0.1, 0.2, 0.3, 0.4)


def labelled(scan):
    image, to_template = prepared(scan)
    return parcellate(image, to_template, image.grid, Network.of(DATA / "parcellator/parcellator.npz")).labels


def overlap(scan, reference):
    ours = labelled(scan)
    theirs = resample_labels(labels_of(reference), ours.grid)
    return {
        name: np.mean([dice(ours.data == n, theirs.data == n) for n in members]) for name, members in STRUCTURES.items()
    }


def squeezed(scan, hippocampus, loss):
    """The tissue around it follows the hippocampus in. Returns the scan and the loss that this really gave."""
    box = bounding_box(hippocampus.data, 25)
    positions = shrink(
        hippocampus.with_data(hippocampus.data.astype(np.uint8)), loss, 4, scan.grid.crop(box).coordinates()
    )
    data = scan.data.copy()
    data[box] = warp(scan, positions, order=3)
    return scan.with_data(data), 1 - warp(
        hippocampus.with_data(hippocampus.data * 1.0), positions
    ).sum() / hippocampus.data.sum()


def melted(scan, hippocampus, loss, labels):
    """Fluid takes the place of the part nearest the temporal horn, and nothing moves. Training has none of this."""
    box = bounding_box(hippocampus.data, 10)
    distance = ndimage.gaussian_filter(ndimage.distance_transform_edt(~np.isin(labels.data[box], (5, 44))), 1)
    gone = hippocampus.data[box] & (distance <= np.quantile(distance[hippocampus.data[box]], loss))
    data, fluid = scan.data.copy(), np.median(scan.data[np.isin(labels.data, (4, 43))])
    data[box] += ndimage.gaussian_filter(gone * 1.0, 0.4) * (fluid - data[box])
    return scan.with_data(data), gone.sum() / hippocampus.data.sum()


def atrophy(scan_path, reference, index):
    scan, labels = conform(scan_path), labels_of(reference)
    hippocampus, intact = labels.with_data(labels.data == index), (labelled(scan).data == index).sum()
    for loss in LOSSES:
        for kind, (changed, true) in {
            "squeezed": squeezed(scan, hippocampus, loss),
            "melted": melted(scan, hippocampus, loss, labels),
        }.items():
            yield {
                "kind": kind,
                "asked": loss,
                "true": true,
                "measured": 1 - (labelled(changed).data == index).sum() / intact,
            }


def accuracy(data):
    def pairs(folder):
        return [
            (scan, str(scan).replace("T1w", "dkt_dseg")) for scan in sorted(data.glob(f"test/{folder}/*_T1w.nii.gz"))
        ]

    sub03 = "sub-03/ses-preop/anat/sub-03_ses-preop"
    third = data / f"test/pairs/{sub03}_T1w.nii.gz", data / f"test/pairs/derivatives/truth/{sub03}_seg-DKT_dseg.nii.gz"
    targets = []
    for name, cases, least in (
        ("FreeSurfer", [*pairs("heads_1mm"), third], (0.87, 0.83)),
        ("hand", pairs("mindboggle"), (0.80, 0.78)),
    ):
        table = pd.DataFrame([overlap(*case) for case in cases], index=[scan.name for scan, _ in cases])
        print(f"Dice against {name} labels, n = {len(table)}")
        show(pd.concat([table, table.mean().to_frame("mean").T]))
        targets += [
            (f"{name}: {part}", table[part].mean(), ">=", goal)
            for part, goal in zip(("hippocampus", "62 cortical"), least, strict=True)
        ]

    losses = pd.DataFrame(
        row for case, index in zip(pairs("heads_1mm"), (17, 53), strict=True) for row in atrophy(*case, index)
    )
    print("Share of one hippocampus lost, mean of two heads")
    show(losses.groupby(["kind", "asked"]).mean())

    rescans = [labelled(scan) for scan in sorted(data.glob("test/pairs/sub-05/*/anat/*_T1w.nii.gz"))]
    for index in (17, 53):
        first, second = (volume_mm3(labels.with_data(labels.data == index)) for labels in rescans)
        targets.append(
            (f"rescan difference of label {index} (%)", 200 * abs(first - second) / (first + second), "<=", 3)
        )
    return targets


def visits(data):
    """How far volumes move between two real visits, in percent. Tumours grow between those of the btp patients."""
    rows = {}
    for label in ("ms01", "btp05", "btp08"):
        first, second = map(labelled, sorted(data.glob(f"test/clinic/sub-{label}/ses-p*/anat/*_T1w.nii.gz"))[::-1])
        parts = {
            f"{lobe} {side}": [r.index for r in REGIONS if (r.lobe, r.hemisphere) == (lobe, side)]
            for lobe in LOBES
            for side in "LR"
        }
        for name, members in (parts | {"hippocampus L": [17], "hippocampus R": [53]}).items():
            before, after = (np.isin(one.data, members).sum() * one.grid.voxel_mm3 for one in (first, second))
            rows[label, name] = 100 * (after / max(before, 1) - 1)
    show(table := pd.Series(rows).unstack(0))
    return [("ms01: largest change between visits (%)", table["ms01"].abs().max(), "<=", 5)]


def speed(data):
    """From a scan on disk to labels, with the libraries loaded, against ANTsPy's default SyN of the atlas."""
    import ants

    first, *scans = [data / "train/heads_1mm/piop02_T1w.nii.gz", *sorted(data.glob("test/heads_1mm/*_T1w.nii.gz"))]
    labelled(first)
    rows = []
    for scan in scans:
        began = time.monotonic()
        labelled(scan)
        between = time.monotonic()
        with tempfile.TemporaryDirectory() as scratch:
            atlas = to_ants(conform(data / "train/templates/mni2009csym_T1w.nii.gz"))
            ants.registration(ants.image_read(str(scan)), atlas, "SyN", outprefix=f"{scratch}/")
        rows.append({"parcellator_s": between - began, "syn_s": time.monotonic() - between})
    table = pd.DataFrame(rows)
    show(table)
    return [("time against SyN", table["parcellator_s"].sum() / table["syn_s"].sum(), "<=", 1 / 6)]


if __name__ == "__main__":
    parser = arguments(__doc__, work=False)
    parser.add_argument("--only", choices=["accuracy", "visits", "speed"], help="time things on idle cores")
    args = parser.parse_args()
    sys.exit(
        judge(
            [row for part in (accuracy, visits, speed) if args.only in (None, part.__name__) for row in part(args.data)]
        )
    )
