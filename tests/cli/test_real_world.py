"""A real head with a simulated operation, scanned and saved in the ways that clinics do."""

import json
import resource
import shutil
import subprocess

import nibabel as nib
import numpy as np
import pytest
from conftest import MASK, TABLE, anat, dataset, facts, isolated, job, put, run, scans, voxels
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from resectionprep.data import DATA
from resectionprep.errors import BadDataError
from resectionprep.imaging.conform import Source, conform
from resectionprep.imaging.masks import dice, dilated, on_grid
from resectionprep.imaging.preparation import prepare
from resectionprep.imaging.resampling import resample
from resectionprep.imaging.template import shipped_template
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.networks.folder import Network, save_network
from resectionprep.registration import reference
from resectionprep.remnants.table import read_table

STILL = np.eye(4)


class Head:
    """Each method gives a changed scan, and the transform from the clean scan's world to its own."""

    def __init__(self, path):
        self.scan, found = conform(path), prepare(path)
        self.level = found.image.data  # White matter is near 1.
        self.place = apply_affine(found.to_template, self.scan.grid.points())
        self.brain = on_grid(shipped_template().brain_of(found.to_template, 3), self.scan.grid).data > 0
        self.noise = np.random.default_rng(0).normal(size=self.brain.shape).astype(np.float32)

    def drawn(self, data):
        return self.scan.with_data(np.asarray(data, np.float32)), STILL

    def clean(self):
        return self.scan, STILL

    def oblique_sheared_far_and_spiked(self):
        turn = Rotation.from_euler("xyz", [38, -21, 30], degrees=True).as_matrix()
        move = from_matvec(turn @ [[1, 0.01, 0], [0, 1, 0.005], [0, 0, 1]], [1000, -300, 80])
        data = self.scan.data.copy()
        data[70, 80, 90] = 1e7
        return self.scan.with_data(data).moved(move), move

    def face_down(self):
        return self.scan.moved(move := np.diag([-1.0, -1, 1, 1])), move

    def on_its_side_with_shoulders(self):
        data = np.pad(self.scan.data, [(80, 80), (20, 20), (160, 0)])
        x, y, z = np.indices(data.shape, sparse=True)
        x, y = x - data.shape[0] / 2, y - data.shape[1] / 2
        body = (np.hypot(x / 55, y / 58) < 1) & (z < 165) | (np.hypot(x / 160, y / 90) < 1) & (z < 80)
        flesh = np.percentile(self.scan.data, 90) * np.where(ndimage.minimum_filter(body, 11), 0.7, 1.9)
        wide = Volume(np.where(body, flesh, data), self.scan.affine @ from_matvec(np.eye(3), [-80, -20, -160]))
        move = from_matvec(Rotation.from_euler("zx", [90, 15], degrees=True).as_matrix())
        return wide.with_data(wide.data.astype(np.float32)).moved(move), move

    def half_millimetre(self):
        data = self.scan.data.astype(np.uint8).repeat(2, 0).repeat(2, 1).repeat(2, 2)
        return Volume(data, self.scan.affine @ from_matvec(np.eye(3) / 2, [-0.25] * 3)), STILL

    def thick_slices(self):
        data = ndimage.uniform_filter1d(self.scan.data, 6, axis=2)[..., 3::6]
        return Volume(data, self.scan.affine @ from_matvec(np.diag([1, 1, 6]), [0, 0, 2.5])), STILL

    def long_neck(self):
        data = np.concatenate(
            [np.pad(self.scan.data[..., :12], [(0, 0), (0, 0), (118, 0)], "reflect"), self.scan.data], 2
        )
        return Volume(data, self.scan.affine @ from_matvec(np.eye(3), [0, 0, -130])), STILL

    def child(self):
        return self.scan.moved(move := np.diag([0.78, 0.78, 0.78, 1])), move

    def tilted(self):
        move = from_matvec(Rotation.from_euler("xy", [30, 10], degrees=True).as_matrix())
        moved = self.scan.moved(move)
        return resample(moved, Grid.around(moved.with_data(moved.data > 20).points()[::50], 1.1)), move

    def defaced(self):
        face = self.place[..., 1] - 0.9 * self.place[..., 2] > 55
        return self.drawn(self.scan.data * (self.brain | ~face))

    def stripped(self):
        return self.drawn(self.scan.data * self.brain)

    def mp2rage(self):
        """Bounded contrast, and where there is no signal, noise over the whole range."""
        empty = ~self.brain & (self.scan.with_data(self.level).smoothed(1).data < 0.15)
        tissue = np.interp(self.level, [0, 0.25, 0.65, 1, 1.6], [100, 300, 1800, 3000, 3900])
        return self.drawn(np.where(empty, 2048 + 2047 * np.sin(2 * self.noise), tissue))

    def biased(self):
        x, y, z = np.moveaxis(self.place / 70, -1, 0)
        return self.drawn(self.scan.data * np.exp(0.4 * x + 0.2 * z - 0.15 * (x**2 + y**2)))

    def _recoloured(self, fluid, grey, white, fat):
        inside = np.interp(self.level, [0.25, 0.62, 0.95], [fluid, grey, white])
        return np.where(self.brain, inside, np.minimum(self.level, 1) * fat)

    def t2w(self):
        return self.drawn(self._recoloured(1000, 480, 330, 600))

    def flair(self):
        return self.drawn(self._recoloured(60, 520, 400, 600))

    def ct(self):
        bone = dilated(self.scan.with_data(self.brain), 6).data & ~self.brain
        head = dilated(self.scan.with_data(self.level > 0.3), 2).data | self.brain
        return self.drawn(np.where(bone, 1200, np.where(head, self._recoloured(8, 38, 28, 30), -1000)) + 3 * self.noise)

    def phantom(self):
        return self.drawn(500 * (np.linalg.norm(self.place, axis=-1) < 80) + 10 * np.abs(self.noise))


SAME = ["oblique_sheared_far_and_spiked", "face_down", "on_its_side_with_shoulders"]
RIGHT = ["half_millimetre", "thick_slices", "long_neck", "child", "tilted", "defaced", "stripped", "mp2rage", "biased"]
REFUSED = {"t2w": "like a T2w", "flair": "like a FLAIR", "ct": "like a CT", "phantom": "no brain could be aligned"}


def label(name):
    return name.replace("_", "")


def pair(data, ending="T1w.nii.gz", session="postop"):
    return anat(data / ("test/pairs" if "T1w" in ending else "test/pairs/derivatives/truth"), "03", session, ending)


@pytest.fixture(scope="module")
def cohort(data, tmp_path_factory):
    """The output folder of one run over every case, and each case's transform."""
    root, head, moves = dataset(tmp_path_factory.mktemp("cohort") / "bids"), Head(pair(data)), {}
    for name in ("clean", *SAME, *RIGHT, *REFUSED):
        scan, moves[name] = getattr(head, name)()
        put(anat(root, label(name), "postop", "T1w.nii"), scan)
    assert job(root, root / "derivatives/ours", "--segment-only") == 65
    return root / "derivatives/ours", moves


def found_on(grid, cohort, name):
    out, moves = cohort
    mask = Source.open(anat(out, label(name), "postop", MASK)).read()
    return on_grid(mask.moved(np.linalg.inv(moves[name])), grid).data > 0


@pytest.mark.parametrize("name", SAME + RIGHT)
def test_the_cavity_is_still_right(cohort, data, name):
    true = Source.open(pair(data, MASK)).read()
    found = found_on(true.grid, cohort, name)
    assert dice(found, true.data > 0) > (0.7 if name == "thick_slices" else 0.8)
    least = 0.97 if "shear" in name or "oblique" in name else 0.98  # A tilted grid is aligned a little differently.
    assert name not in SAME or dice(found, found_on(true.grid, cohort, "clean")) > least
    summary = facts(cohort[0], label(name))
    assert (summary["Side"], summary["QC"]["Status"] == "fail") == ("right", False)


def test_noise_around_the_head_does_not_shrink_the_cavity(cohort, data):
    grid = Source.open(pair(data, MASK)).grid
    assert found_on(grid, cohort, "mp2rage").sum() / found_on(grid, cohort, "clean").sum() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_no_t1w_head_is_named(cohort, name):
    error = json.loads((cohort[0] / f"logs/sub-{name}.json").read_text())["Error"]
    assert f"sub-{name}_ses-postop_T1w.nii does not look like a T1-weighted head" in error
    assert REFUSED[name] in error
    assert not list(cohort[0].glob(f"sub-{name}*"))


@pytest.mark.parametrize(("before", "after"), [("stripped", "biased"), ("mp2rage", "defaced")])
def test_sessions_that_look_quite_unlike_still_give_the_removed_tissue(data, tmp_path, before, after):
    sessions = {
        "preop": getattr(Head(pair(data, session="preop")), before)(),
        "postop": getattr(Head(pair(data)), after)(),
    }
    assert (
        job(dataset(tmp_path / "bids", x={name: scan for name, (scan, _) in sessions.items()}), tmp_path / "out") == 0
    )
    found, true = (
        Source.open(path).read().data > 0
        for path in (anat(tmp_path / "out", "x", "postop", f"space-preop_{MASK}"), pair(data, f"space-preop_{MASK}"))
    )
    assert dice(found, true) > 0.85
    table = read_table(anat(tmp_path / "out", "x", "postop", TABLE)).set_index("name")
    hippocampus = Source.open(pair(data, "seg-DKT_dseg.nii.gz", "preop")).read().data == 53
    assert table.loc["Right-Hippocampus", "resected_percent"] == pytest.approx(100 * true[hippocampus].mean(), abs=8)


def test_an_image_past_the_limit_is_refused_under_a_memory_cap(tmp_path):
    header = nib.Nifti1Image(np.zeros((2, 2, 2), np.float32), np.eye(4)).header
    header.set_data_shape((1500, 1500, 1500))
    path = anat(dataset(tmp_path / "bids"), "x", "postop", "T1w.nii")
    path.parent.mkdir(parents=True)
    path.write_bytes(header.binaryblock + bytes(4))

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))

    done = run("resectionprep", tmp_path / "bids", tmp_path / "out", "participant", preexec_fn=cap)
    assert done.returncode == 65
    assert f"{path} has shape (1500, 1500, 1500), past the limit" in done.stderr


@pytest.mark.parametrize(("full", "size"), [("out", "200k"), ("work", "30m")])
def test_a_full_disk_is_named_and_leaves_no_result(demo, tmp_path, full, size):
    if not isolated():
        pytest.skip("needs user namespaces")
    (tmp_path / full).mkdir()
    script = f'mount -t tmpfs -o size={size} tmpfs {full} && "$@"; code=$?; find out -type f; exit $code'
    words = (demo / "bids", "out", "participant", "-w", "work", "--segment-only", "--ignore", "preop")
    done = run("resectionprep", *words, inside=["unshare", "-rm", "sh", "-c", script, "-"], cwd=tmp_path)
    assert done.returncode == 73, done.stderr
    assert "No space left on device" in done.stderr
    assert "Traceback" not in done.stderr
    assert not [name for name in done.stdout.split() if name.startswith("out/sub-") or "partial" in name]


def test_the_demo_ran_with_no_network_and_not_as_root(demo):
    if not isolated():
        pytest.skip("needs user namespaces")
    said = subprocess.check_output([*isolated(), "sh", "-c", "id -u; tail -n +2 /proc/net/route"], text=True)
    assert said.split() == ["1000"]
    assert facts(demo / "out", "demo")["QC"]["Status"] == "pass"


def test_a_rerun_never_reuses_what_has_changed(demo, tmp_path, caplog):
    after = Volume.load(scans(demo)["postop"])
    bids, out = dataset(tmp_path / "bids"), shutil.copytree(demo / "out", tmp_path / "out")
    scan = put(anat(bids, "demo", "postop", "T1w.nii"), after)

    def side(*options):
        caplog.clear()
        assert job(bids, out, "--segment-only", "-w", tmp_path / "work", *options) == 0
        return facts(out, "demo")["Side"], "already done" in caplog.text

    assert side() == ("right", False)
    assert {path.name.split("_")[2] for path in out.glob("sub-demo/*/anat/*")} == {"label-resection"}
    assert side() == ("right", True)
    # Another scan of the same size and date, as `cp -p` or an archive leaves it.
    shutil.copy2(scan, tmp_path / "stamp")
    after.with_data(after.data[::-1]).save(scan)
    shutil.copystat(tmp_path / "stamp", scan)
    assert side() == ("left", False)

    model = shutil.copytree(DATA / "cavity", tmp_path / "model")
    assert side("--cavity-model", model) == ("left", True)
    finder = Network.open(model, "finder")
    blind = finder.build()
    blind.layers[-1].bias.assign([-1e4, -1e4])
    save_network(model, "finder", finder.architecture, blind, [])
    assert side("--cavity-model", model) == ("n/a", False)

    mask = Volume.load(anat(out, "demo", "postop", MASK))
    mask.data[60:70, 80:90, 80:90] = 1
    mask.save(anat(out, "demo", "postop", MASK))
    assert side()[1] is False
    assert facts(out, "demo")["Basis"] == "user"
    np.testing.assert_array_equal(voxels(anat(out / "review", "demo", "postop", MASK)), mask.data)


def test_a_reference_that_is_no_brain_is_refused(demo):
    found, noise = prepare(scans(demo)["preop"]), np.random.default_rng(0).random((50, 60, 50), np.float32)
    image = Volume(noise, from_matvec(np.eye(3) * 4, [-100, -130, -90]))
    with pytest.raises(BadDataError, match="noise could not be registered"):
        reference.register(found.image, found.to_template, image, "noise")
