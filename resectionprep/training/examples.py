"""The patients that the cavity networks learn from: operations simulated in research heads and in hospital scans."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from resectionprep.imaging.intensity import USUAL_FLUID, darken_fluid
from resectionprep.imaging.preparation import with_dark_fluid
from resectionprep.imaging.resampling import resample
from resectionprep.imaging.template import COARSE, FINE, shipped_template, template_labels
from resectionprep.imaging.volume import Grid, Volume, window
from resectionprep.training.clinic import ClinicScan
from resectionprep.training.corpus import Person
from resectionprep.training.simulation.head import Head
from resectionprep.training.simulation.operations import Site, draw_operation, plan
from resectionprep.training.simulation.patient import simulate

SLAB = (FINE.shape[0], 80, 80)
_HOSPITAL_SHARE, _GRAFTED_SHARE = 0.22, 0.18


class Example(NamedTuple):
    """Aligned scans on one grid in template space, with their fluid darkened.

    The rest are a `Patient`'s shares of each voxel, where they are known.
    """

    postop: Volume
    preop: Volume | None
    cavity: Volume
    earlier: Volume | None = None
    defect: Volume | None = None
    unsure: Volume | None = None

    def halved(self) -> "Example":
        """In half the memory."""
        return Example(*(part and part.with_data(part.data.astype(np.float16)) for part in self))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Subject:
    """A head to operate on, perhaps with the same person's `other_visit`, and a `donor` of a real cavity."""

    head: Head
    other_visit: Head | None = None
    donor: Head | None = None


def _blurred(head: Head, spacing_mm: float) -> Head:
    """Without the detail that `spacing_mm` cannot hold, which the pipeline averages away too."""
    return replace(head, image=head.image.smoothed(head.image.grid.blur_for(0.8 * spacing_mm)))


@cache
def research_head(person: Person, spacing_mm: float = 1) -> Head:
    return _blurred(Head.of(Volume.load(person.path("T1w")), Volume.load(person.path("model_dseg"))), spacing_mm)


def hospital_head(image: Volume, labels: Volume, marks: Volume | None = None) -> Head:
    """From a standardised scan in template space, and the parcellator's labels on `FINE`.

    On such scans those spill into the skull and have holes, so the template's brain bounds and fills them.
    """
    image = with_dark_fluid(image, np.eye(4))
    near = resample(shipped_template().outside_mm, FINE).data < 3
    inner = resample(shipped_template().brain.smoothed(5), FINE).data > 0.8
    data = np.where(inner & (labels.data == 0), template_labels().data, labels.data * near)
    placed = resample(image, FINE)
    head = Head.of(placed, labels.with_data(data * (inner | (placed.data < 1.4)) * (placed.data > 0)))
    return replace(head, image=image, fluid_level=USUAL_FLUID, slice_mm=image.grid.spacing_mm.max(), marks=marks)


@cache
def _clinic_head(scan: ClinicScan, spacing_mm: float) -> Head:
    marks = scan.load("cavity").with_data(scan.load("cavity").data.astype(np.float32))
    marks = marks.with_data(np.where(marks.data, 1, -scan.load("unsure").data.astype(np.float32)))
    head = hospital_head(scan.load("image"), scan.load("dseg"), marks.smoothed(0.7) if marks.data.any() else None)
    return _blurred(head, spacing_mm)


def subjects(
    people: list[Person], clinic: list[ClinicScan], fine_share: float, spacing_mm: float, rng: np.random.Generator
) -> Iterator[Subject]:
    """Random training heads, mirrored or not; `fine_share` of the research heads are 1 mm scans."""
    usable = [person for person in people if not (person.held_out or person.drawn or person.is_template)]
    fine = np.array([person.fine for person in usable])
    odds = np.array([3.0 if person.skull else 1.0 for person in usable])
    odds *= np.where(fine, fine_share / odds[fine].sum(), (1 - fine_share) / max(odds[~fine].sum(), 1))
    visits = [(scan.person, _clinic_head(scan, spacing_mm)) for scan in clinic if scan.contrast == "T1w"]
    donors = [head for _, head in visits if head.marks]
    while True:
        if visits and rng.random() < _HOSPITAL_SHARE:
            person, head = visits[rng.integers(len(visits))]
            other = next((visit for name, visit in visits if name == person and visit is not head), head)
        else:
            head = other = research_head(usable[rng.choice(len(usable), p=odds / odds.sum())], spacing_mm)
        if rng.random() < 0.5:
            head, other = head.mirrored(), other.mirrored()
        grafted = donors and rng.random() < _GRAFTED_SHARE * (2 if head.slice_mm else 1)
        yield Subject(head, other, donors[rng.integers(len(donors))] if grafted else None)


def slab_around(centre_mm: np.ndarray, rng: np.random.Generator) -> Grid:
    """A part of `FINE` that holds this point and both hemispheres."""
    return FINE.crop(window(centre_mm - FINE.affine[:3, 3] + rng.normal(0, 5, 3), SLAB, FINE.shape))


def _example(subject: Subject, sites: list[Site], grid: Grid, rng: np.random.Generator) -> Example:
    """The pipeline only estimates how bright fluid is, so here too the level is a little off."""
    patient = simulate(subject.head, sites, grid, rng, other_visit=subject.other_visit, donor=subject.donor)
    levels = patient.fluid_levels * np.exp(rng.normal(-0.05, 0.13, 2))
    preop, postop = map(darken_fluid, (patient.preop, patient.postop), levels)
    return Example(postop, preop, patient.cavity, patient.earlier, patient.defect, patient.unsure)


def simulated_head(subjects: Iterator[Subject], rng: np.random.Generator, grid: Grid = COARSE) -> Example:
    """A whole head, at times with no operation. Small sites are the hard ones to find, so it may have a few more."""
    subject, operations = next(subjects), ["infarct"] * (rng.random() < 0.2)
    if rng.random() > (0.4 if operations else 0.08):
        more = rng.choice(["small_lesionectomy", "ablation", "tumour_resection"], rng.poisson(1), p=(0.3, 0.37, 0.33))
        operations += [draw_operation(rng), *more]
    return _example(subject, [site for name in operations for site in plan(subject.head, name, rng)], grid, rng)


def simulated_slab(subjects: Iterator[Subject], rng: np.random.Generator) -> Example:
    """A slab around a simulated site or, at times, around the head's real cavity."""
    subject = next(subjects)
    sites = plan(subject.head, draw_operation(rng), rng)
    around = subject.head.marks if subject.head.marks and rng.random() < 0.5 else sites[-1].margin
    inside = around.data > 0 if around is sites[-1].margin else around.data != 0
    return _example(subject, sites, slab_around(around.with_data(inside).points().mean(0), rng), rng)
