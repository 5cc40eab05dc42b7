"""Data sets for hospital.py: operations drawn into real hospital visits, and a hard set of simulated patients."""

from itertools import cycle

import numpy as np
from cases import frozen_heads
from common import link_subject, prepared
from nibabel.affines import from_matvec

from resectionprep.bids import derivatives
from resectionprep.imaging.conform import conform
from resectionprep.imaging.preparation import fluid_level
from resectionprep.imaging.resampling import resample, sample
from resectionprep.imaging.template import FINE, HEAD, shipped_template
from resectionprep.imaging.volume import Grid
from resectionprep.networks.folder import Network
from resectionprep.parcellation import builtin
from resectionprep.training.examples import hospital_head
from resectionprep.training.simulation.body import Body
from resectionprep.training.simulation.dataset import start_dataset, write_patient
from resectionprep.training.simulation.operations import plan
from resectionprep.training.simulation.patient import simulate
from resectionprep.training.simulation.surgery import cut_out

TWO_VISITS = ("btp05", "btp08", "ms01")
VISIT_OPERATIONS = ("temporal_lobectomy", "lobectomy", "lesionectomy", "amygdalohippocampectomy")
HARD_OPERATIONS = (
    "temporal_lobectomy",
    "two_sites",
    "tumour_resection",
    "lobectomy",
    "ablation",
    "amygdalohippocampectomy",
    "lesionectomy",
    "slit",
    "small_lesionectomy",
)


def visit(data, subject, session):
    return data / f"test/clinic/sub-{subject}/ses-{session}/anat/sub-{subject}_ses-{session}_T1w.nii.gz"


def _right_sided_hole(head, operation, rng):
    """The share of each voxel of `FINE` that is removed. These people's real cavities are on the left."""
    while (site := plan(head, operation, rng)[0]).margin.with_data(site.margin.data > 0).points()[:, 0].min() < 0:
        pass
    body = Body.read(head, FINE, FINE.coordinates(), surface=0.42)
    cut, share = cut_out(site, body, FINE.coordinates(), rng), np.zeros(FINE.shape, np.float32)
    share[cut.box] = body.hole(cut.box, cut.margin.data)
    return body.image.with_data(share)


def operated_visits(data, root):
    """Fluid takes the place of tissue in the later visit, on its own voxels. The earlier visit is left as it is."""
    start_dataset(root, "Simulated operations in real hospital visits")
    for number, subject in enumerate(TWO_VISITS):
        rng, scan = np.random.default_rng(number), conform(visit(data, subject, "postop"))
        image, to_template = prepared(visit(data, subject, "postop"))
        placed = image.moved(to_template)
        head = hospital_head(placed, builtin.parcellate(placed, np.eye(4), FINE, Network.of(builtin.WEIGHTS)).labels)
        brain = shipped_template().brain_of(to_template).points()
        fluid = fluid_level(image, to_template) * np.median(sample(scan, brain)) / np.median(sample(image, brain))
        for operation in VISIT_OPERATIONS:
            hole, label = _right_sided_hole(head, operation, rng), subject + operation[:4]
            depths = (from_matvec(np.eye(3), [0, 0, z]) for z in np.linspace(-0.4, 0.4, 5))
            grids = (Grid(scan.grid.shape, to_template @ scan.affine @ depth) for depth in depths)
            share = np.mean([resample(hole, grid).data for grid in grids], axis=0)
            inside = fluid * rng.uniform(1, 1.2) * rng.normal(1, 0.04, share.shape)
            operated = scan.with_data((scan.data + share * (inside - scan.data) * (scan.data > 0)).astype(np.float32))
            truth = derivatives.path_of(root / "derivatives/truth", label, "postop", "cavity")
            truth.parent.mkdir(parents=True, exist_ok=True)
            scan.with_data(share > 0.5).save(truth)
            made = operated.save(root / f"derivatives/truth/{label}.nii.gz")
            link_subject(root, label, preop=visit(data, subject, "preop"), postop=made)


def hard_set(data, root, count):
    """With every disease and scanner of the simulator, in the two test heads. Every other one has no pre-op scan."""
    start_dataset(root, "Hard simulated operations")
    heads = list(frozen_heads(data).values())
    for number, operation in zip(range(count), cycle(HARD_OPERATIONS)):
        (head, _, to_head), rng = heads[number // 2 % 2], np.random.default_rng(9000 + number)
        patient = simulate(head, plan(head, operation, rng), Grid.around(HEAD.corners(), 1.3), rng)
        write_patient(root, f"{number:02}", patient, to_head, rng, (1.15,) * 3, (1.15,) * 3)
        if number % 2:
            next(root.glob(f"sub-{number:02}/ses-preop/anat/*")).unlink()
