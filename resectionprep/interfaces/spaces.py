"""Stages that carry results to the template or to a reference image."""

from dataclasses import asdict
from pathlib import Path

import numpy as np

from resectionprep import qc
from resectionprep.imaging.conform import Source
from resectionprep.imaging.itk import seed_ants
from resectionprep.imaging.masks import carry, on_grid
from resectionprep.imaging.resampling import resample_labels
from resectionprep.imaging.volume import Volume
from resectionprep.imaging.warp import Warp
from resectionprep.interfaces.base import stage
from resectionprep.remnants.nodes import node_image
from resectionprep.reports import pictures
from resectionprep.reports.planes import Views
from resectionprep.spaces import mni, reference


@stage(files=("warp", "to_template", "from_template"), values=("measures",), heavy=True)
def RefineToTemplate(warp: Path, image: Path, brain: Path, template: Path, cavity: Path | None = None) -> dict:
    hole = Volume.load(cavity) if cavity else None
    found, fit = mni.refine(Warp.load(warp), Volume.load(image), Volume.load(brain), Source.open(template).read(), hole)
    found.write_itk(Path("from_template.h5"), Path("to_template.h5"))
    return {
        "warp": found.save(Path("warp.npz")),
        "to_template": "to_template.h5",
        "from_template": "from_template.h5",
        "measures": {"template_fit": fit},
    }


@stage(files=("template_removed", "template_cavity"), values=("others",), heavy=True)
def ToTemplateSpace(
    warp: Path, removed: Path, cavity: Path, nodes: Path, name: str, summary: dict, to_preop: Path | None = None
) -> dict:
    """The masks and, unless QC speaks against it, the patient's atlas."""
    onward, first = Warp.load(warp), Warp.load(to_preop) if to_preop else None
    hole = gone = carry(Volume.load(removed), mni.GRID, onward.to_moving, onward.to_fixed)
    if first:
        there, back = (lambda p: onward.to_moving(first.to_moving(p))), (lambda p: first.to_fixed(onward.to_fixed(p)))
        hole = carry(Volume.load(cavity), mni.GRID, there, back)
    files = []
    if summary["QC"]["Status"] in (qc.PASS, qc.WARN):
        files = mni.write_atlas(mni.labels_in_template(Volume.load(nodes), onward), name, Path("atlases"))
    return {
        "template_removed": gone.save("removed.npy"),
        "template_cavity": hole.save("cavity.npy"),
        "others": {file.as_posix(): str(file.absolute()) for file in files},
    }


@stage(files=("reference_mask", "reference_nodes", "reference_intact"), values=("picture",), heavy=True)
def ToReference(
    given: Path, role: str, seed: int, postop: Path, to_template: Path, cavity: Path, nodes: Path, labels: Path,
    preop: Path | None = None, to_preop: Path | None = None, removed: Path | None = None,
    nodes_preop: Path | None = None,
) -> dict:  # fmt: skip
    """`role` says whether the reference is from `preop` or `postop`; if it is "either", the image decides."""
    seed_ants(seed)
    image, grid, affine = reference.read_reference(given), Source.open(given).grid, np.loadtxt(to_template)
    after, hole, to_anatomy = Volume.load(postop), Volume.load(cavity), np.eye(4)
    if preop and to_preop:
        to_anatomy = np.loadtxt(to_preop)
        before = Volume.load(preop).moved(np.linalg.inv(to_anatomy))
    # All of this happens in the post-op scan's world.
    to_reference = reference.register(after if role == "postop" else before, affine, image, given)
    if role == "either":
        fits = [reference.resembles(s, image, to_reference, hole) if hole.data.any() else 0 for s in (before, after)]
        role = "postop" if fits[1] > fits[0] else "preop"
    from_anatomy = to_reference @ np.linalg.inv(to_anatomy)
    mask, left = (
        (Volume.load(removed).moved(from_anatomy), Volume.load(nodes_preop).moved(from_anatomy))
        if role == "preop" and removed and nodes_preop
        else (hole.moved(to_reference), Volume.load(nodes).moved(to_reference))
    )
    regions, back = Volume.load(labels), np.linalg.inv(to_reference)
    picture = pictures.reference(
        Views.of(hole, affine), image.moved(back), regions.moved(np.linalg.inv(to_anatomy)), mask.moved(back), role
    )
    return {
        "reference_mask": on_grid(mask, grid).save("mask.npy"),
        "reference_nodes": resample_labels(left, grid).save("nodes.npy"),
        "reference_intact": resample_labels(node_image(regions).moved(from_anatomy), grid).save("intact.npy"),
        "picture": asdict(picture),
    }
