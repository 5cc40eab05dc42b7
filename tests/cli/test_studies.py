"""A small cohort's outputs, read by the tools that studies really use."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import ants
import bids
import nibabel as nib
import numpy as np
import pytest
from conftest import DOCS, MASK, TABLE, anat, dataset, facts, job, program, recipe, run, scans, truth, voxels
from nibabel.affines import apply_affine, from_matvec
from nilearn.datasets import load_mni152_template
from scipy import ndimage
from scipy.spatial.transform import Rotation

from resectionprep import qc
from resectionprep.cavity.expectation import Expectation, expectation_metrics
from resectionprep.cli import boutiques
from resectionprep.data import MNI
from resectionprep.imaging.conform import Source
from resectionprep.imaging.masks import dice, dilated, on_grid
from resectionprep.imaging.resampling import downsample, resample, sample
from resectionprep.imaging.template import MIRROR_X
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.registration.mni import GRID
from resectionprep.remnants.table import read_table

TURN = from_matvec(Rotation.from_rotvec([14, 4, -3.6], degrees=True).as_matrix(), [9, -21, 14])
GROUP = "group_seg-DKT_desc-{}_volumes.tsv"


def like_a_b0(scan, brain, path):
    """Fluid bright, no scalp, 2 mm, stored LPS, and 15° away from the T1w."""
    inside = on_grid(brain, scan.grid).data > 0
    level = scan.data / np.percentile(scan.data[inside], 90)
    moved = scan.with_data(np.clip(1.25 - level, 0.1, None).astype(np.float32) ** 2 * inside).moved(TURN)
    image = downsample(moved, Grid.around(brain.moved(TURN).points(), 2.0, margin_mm=12))
    noisy = np.abs(image.data + np.random.default_rng(0).normal(0, 0.01, image.data.shape)).astype(np.float32)
    nib.Nifti1Image(noisy, image.affine).as_reoriented([[0, -1], [1, -1], [2, 1]]).to_filename(path)


def deepest(mask):
    return apply_affine(mask.affine, ndimage.maximum_position(ndimage.distance_transform_edt(mask.data)))


def add_contacts(root, name, space, rows, **system):
    stem = root / f"sub-01/ses-implant/ieeg/sub-01_ses-implant_space-{name}"
    stem.parent.mkdir(parents=True, exist_ok=True)
    lines = ["name\tx\ty\tz", *("\t".join(map(str, [label, *point])) for label, point in rows.items())]
    Path(f"{stem}_electrodes.tsv").write_text("\n".join(lines))
    system = {"iEEGCoordinateSystem": space, "iEEGCoordinateUnits": "mm"} | system
    Path(f"{stem}_coordsystem.json").write_text(json.dumps(system))


@pytest.fixture(scope="module")
def study(demo, tmp_path_factory):
    """01 is the demo's patient, 02 its mirror image with no pre-op scan, 03 is broken, and 04 is never run."""
    root = tmp_path_factory.mktemp("study")
    before, after = map(Volume.load, scans(demo).values())
    (root / "empty.nii.gz").touch()
    others = {"03": {"postop": root / "empty.nii.gz"}, "04": scans(demo)}
    raw = dataset(root / "bids", **{"01": scans(demo), "02": {"postop": after.moved(MIRROR_X)}}, **others)

    labels, brain = (
        Volume.load(anat(demo / "out", "demo", "preop", f"{name}.nii.gz"))
        for name in ("seg-DKT_dseg", "desc-brain_mask")
    )
    like_a_b0(before, brain, root / "b0-01.nii.gz")
    like_a_b0(after.moved(MIRROR_X), dilated(brain, 4).moved(MIRROR_X), root / "b0-02.nii.gz")
    contacts = {
        "=inside": deepest(Volume.load(truth(demo, f"space-preop_{MASK}"))),
        "putamen": deepest(labels.with_data(labels.data == 12)),
        "lost": ["n/a"] * 3,
    }
    add_contacts(raw, "T1w", "ScanRAS", contacts, IntendedFor="bids::sub-01/ses-preop/anat/sub-01_ses-preop_T1w.nii.gz")
    add_contacts(raw, MNI, MNI, {"thalamus": [0.012, -0.018, 0.008]}, iEEGCoordinateUnits="m")
    add_contacts(raw, "Other", "Other", {"unknown": [1, 2, 3]})
    side = facts(demo / "out", "demo")["Side"]
    (root / "surgery.csv").write_text(
        f"Operations\n\nParticipant_ID;Side;Lobe\nsub-01;{side};Temporal\n02;n/a;occipital"
    )

    icbm = load_mni152_template(resolution=1)
    template = root / f"templateflow/tpl-{MNI}/tpl-{MNI}_res-01_T1w.nii.gz"
    template.parent.mkdir(parents=True)
    resample(Volume(icbm.get_fdata(dtype=np.float32), icbm.affine), GRID).save(template)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEMPLATEFLOW_HOME", str(root / "templateflow"))
        options = ["--output-spaces", MNI, "--reference-image", root / "b0-{subject}.nii.gz"]
        options += ["--surgery-table", root / "surgery.csv", "--participant-label", "01", "02", "03"]
        assert job(raw, root / "out", *options) == 65
    assert job(raw, root / "out", level="group") == 0
    return root


def result(study, ending, subject="01", session="postop"):
    return anat(study / "out", subject, session, ending)


def follow(heading, study, folder, subject="01"):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    given = {"OUT": str(study / "out"), "SUB": f"sub-{subject}", "BIDS": str(folder / "bids"), "PATH": path}
    words = ["bash", "-euc", recipe("connectomes.md", heading)]
    done = subprocess.run(words, cwd=folder, env=os.environ | given, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def write_streamlines(pairs, path):
    lines = [np.linspace(start, end, 400) for start, end in pairs]
    nib.streamlines.save(nib.streamlines.Tractogram(lines, affine_to_rasmm=np.eye(4)), path)


def test_mrtrix_performs_the_virtual_resection_on_a_turned_reference(study, demo, tmp_path):
    program("tck2connectome")
    nodes = Volume.load(result(study, "seg-DKTnodes_dseg.nii.gz", session="preop"))
    names = read_table(study / "out/seg-DKTnodes_dseg.tsv").set_index("name")["index"]
    near, far = ("Left", "Right") if facts(study / "out", "01")["Side"] == "left" else ("Right", "Left")
    links = [(f"{near}-Amygdala", f"{near}-Thalamus"), (f"{far}-Amygdala", f"{far}-Thalamus")]
    links.append(("Left-Putamen", "ctx-rh-superiorfrontal"))
    ends = {name: deepest(nodes.with_data(nodes.data == names[name])) for link in links for name in link}
    assert sample(Volume.load(truth(demo, f"space-preop_{MASK}")), ends[links[0][0]][None], order=0)
    write_streamlines([apply_affine(TURN, [ends[a], ends[b]]) for a, b in links], tmp_path / "preop.tck")

    follow("A virtual resection", study, tmp_path)
    for matrix, kept in (("before", links), ("after", links[1:])):
        expected = np.zeros((78, 78))
        for a, b in kept:
            expected[names[a] - 1, names[b] - 1] = expected[names[b] - 1, names[a] - 1] = 1
        np.testing.assert_array_equal(np.loadtxt(tmp_path / f"{matrix}.csv", delimiter=","), expected)
    other = result(study, "seg-DKTnodes_dseg.nii.gz", "02")
    subprocess.run(["tck2connectome", "preop.tck", other, "other.csv"], cwd=tmp_path, check=True)
    assert np.loadtxt(tmp_path / "other.csv", delimiter=",").shape == (78, 78)


@pytest.mark.parametrize(("subject", "mask"), [("01", f"space-preop_{MASK}"), ("02", MASK)])
def test_the_reference_gets_the_mask_of_its_own_time(study, subject, mask):
    found, reference = (nib.load(result(study, f"space-reference_{MASK}", subject)), study / f"b0-{subject}.nii.gz")
    np.testing.assert_array_equal(found.affine, nib.load(reference).affine)
    found, true = Volume.load(found.get_filename()), Volume.load(result(study, mask, subject)).moved(TURN)
    assert np.linalg.norm(found.points().mean(0) - true.points().mean(0)) < 1
    assert dice(found.data > 0, on_grid(true, found.grid).data) > 0.94
    assert "Reference image" in (study / f"out/sub-{subject}.html").read_text()


def test_mrtrix_makes_tissue_types_and_converts_labels(study, tmp_path):
    program("5ttedit")
    follow("Tracking after surgery", study, tmp_path)
    subprocess.run(["mrconvert", "5tt.mif", "5tt.nii"], cwd=tmp_path, check=True)
    tissues, cavity = Source.open(tmp_path / "5tt.nii"), Source.open(result(study, MASK)).read()
    assert tissues.read(3).data[cavity.data > 0].all()
    labels = Source.open(result(study, "seg-DKT_desc-remnant_dseg.nii.gz")).read().data
    assert np.mean(sum(tissues.read(kind).data for kind in range(5))[labels > 0]) > 0.999

    follow("Another parcellation in our numbering", study, tmp_path)
    ours = result(study, "seg-DKTnodes_dseg.nii.gz", session="preop")
    np.testing.assert_array_equal(*(Source.open(path).read().data for path in (tmp_path / "nodes.nii.gz", ours)))


def test_nodes_lose_what_was_removed_and_their_slivers(study):
    table = read_table(result(study, "seg-DKTnodes_desc-remnant_volumes.tsv"))
    intact, left = (
        np.bincount(voxels(path).ravel(), minlength=79)[1:]
        for path in (
            result(study, "seg-DKTnodes_dseg.nii.gz", session="preop"),
            result(study, "space-preop_seg-DKTnodes_dseg.nii.gz"),
        )
    )
    assert table["index"].tolist() == list(range(1, 79))
    dropped = table["dropped"] == 1
    assert dropped.any()
    assert not left[dropped].any()
    np.testing.assert_allclose(table["resected_share"][~dropped], (1 - left / intact)[~dropped], atol=1e-4)


def test_surgical_tables_add_up_and_match_a_ruler(study, demo):
    side = facts(study / "out", "01")["Side"].title()
    regions, parts = (
        read_table(result(study, f"seg-{seg}_desc-remnant_volumes.tsv")).set_index("name")
        for seg in ("DKT", "DKTsurgical")
    )
    for column in ("preop_mm3", "resected_mm3"):
        for pattern, whole in (("Hippocampus-", "Hippocampus"), (r"\w+-White", "Cerebral-White-Matter")):
            total = parts[column].filter(regex=f"^{side}-{pattern}").sum()
            assert total == pytest.approx(regions.loc[f"{side}-{whole}", column], abs=0.1)
    share = parts["resected_percent"]
    assert share[f"{side}-Temporal-Pole"] > 85
    assert share[f"{side}-Hippocampus-Head"] > 50 > share[f"{side}-Hippocampus-Tail"]
    assert share[f"{side}-Occipital-Total"] == 0

    extent = read_table(result(study, "desc-extent_measures.tsv")).iloc[0]
    to_template = np.array(facts(study / "out", "01")["PreopToTemplate"])
    rulers_mm = []  # Along the side. The measured mask has a thin streak that reaches further back than the true one.
    for mask in (truth(demo, f"space-preop_{MASK}"), result(study, f"space-preop_{MASK}")):
        x, y, _ = Volume.load(mask).moved(to_template).points().T
        rulers_mm.append(0.92 * (np.quantile(y, 0.999) - np.quantile(y[abs(x) > 45], 0.005)))
    assert abs(rulers_mm[1] - rulers_mm[0]) < 8
    for length in ("temporal_resection_length_mm", "temporal_lateral_resection_length_mm"):
        assert min(rulers_mm) - 2 < extent[length] < max(rulers_mm) + 2
    assert 30 < extent["other_hippocampus_length_mm"] < 50
    assert 0 < extent["hippocampus_removed_length_mm"] < extent["hippocampus_length_mm"]
    assert extent["intracranial_estimated_mm3"] == pytest.approx(1_886_574 * 0.92 * 0.92 * 0.87, rel=0.06)


def test_contacts_are_placed_and_an_unknown_space_is_refused(study):
    table = read_table(result(study, "desc-contacts_measures.tsv")).set_index("name")
    assert table.loc["'=inside", "resected"] == 1
    assert table.loc["'=inside", "distance_mm"] < -5
    assert table.loc["putamen", ["region", "resected"]].tolist() == ["Left-Putamen", 0]
    assert table.loc["thalamus", "region"] == "Right-Thalamus"
    assert table.loc["lost", ["x", "distance_mm", "resected"]].isna().all()
    assert "unknown" not in table.index
    assert "coordinate space 'Other'" in facts(study / "out", "01")["Notes"][0]


def test_the_surgery_table_flags_a_cavity_found_elsewhere(study):
    levels = [{f["Check"]: f["Level"] for f in facts(study / "out", s)["QC"]["Findings"]} for s in ("01", "02")]
    assert (levels[0]["stated_side"], levels[0]["stated_lobe"], levels[1]["stated_lobe"]) == ("pass", "pass", "warn")
    assert "stated_side" not in levels[1]
    cavity, identity = Volume(np.ones((4, 4, 4), bool), np.eye(4) + 30 * np.eye(4, k=3)), np.eye(4)
    (finding,) = qc.findings(expectation_metrics(cavity, identity, Expectation(sides=("left",))))
    assert finding.level == "fail"


@pytest.mark.parametrize(
    ("subject", "session", "mask"), [("01", "preop", f"space-preop_{MASK}"), ("02", "postop", MASK)]
)
def test_ants_carries_the_mask_to_the_template_as_we_do(study, subject, session, mask):
    ours = ants.image_read(str(result(study, f"space-{MNI}_{MASK}", subject)))
    transform = result(study, f"from-{session}_to-{MNI}_mode-image_xfm.h5", subject, session)
    theirs = ants.apply_transforms(ours, ants.image_read(str(result(study, mask, subject))), [str(transform)])
    assert ours.shape == GRID.shape
    # Without a pre-op scan, ours also has the estimated peel of tissue around the cavity.
    assert dice(ours.numpy() > 0, theirs.numpy() > 0.5) > (0.97 if session == "preop" else 0.93)
    centre = Volume.load(result(study, f"space-{MNI}_{MASK}", subject)).points().mean(0)
    assert (centre[0] > 0) == (facts(study / "out", subject)["Side"] == "right")
    assert np.linalg.norm([abs(centre[0]), *centre[1:]] - np.array([40, 0, -28])) < 12


def test_each_patient_has_an_atlas_as_qsirecon_takes_it(study):
    folder = study / "out/atlases"
    assert json.loads((folder / "dataset_description.json").read_text())["DatasetType"] == "derivative"
    images = sorted(folder.glob(f"tpl-{MNI}/tpl-{MNI}_atlas-*_dseg.nii.gz"))
    assert len(images) == len(list(folder.glob("atlas-*_description.json"))) == 2
    image = nib.load(images[0])
    assert (nib.aff2axcodes(image.affine), image.header["sform_code"]) == (("L", "P", "S"), 0)
    names = read_table(images[0].with_name(images[0].name.replace(".nii.gz", ".tsv"))).set_index("index")["name"]
    atlas = Source.open(images[0]).read()
    assert names[int(sample(atlas, np.array([[-12, -18, 8]]), order=0)[0])] == "Left-Thalamus"
    assert np.mean(atlas.data[voxels(result(study, f"space-{MNI}_{MASK}")) > 0] > 0) < 0.02


def test_an_empty_template_is_named_before_any_work(study, tmp_path, monkeypatch, caplog):
    template = tmp_path / f"tpl-{MNI}/tpl-{MNI}_res-01_T1w.nii.gz"
    template.parent.mkdir()
    template.touch()
    monkeypatch.setenv("TEMPLATEFLOW_HOME", str(tmp_path))
    assert job(study / "bids", tmp_path / "out", "--output-spaces", MNI) == 66
    assert f"{template} is missing or empty" in caplog.text
    assert not (tmp_path / "out").exists()


def test_niworkflows_finds_exported_lesions_and_nothing_is_overwritten(study, tmp_path, monkeypatch):
    monkeypatch.setenv("TEMPLATEFLOW_HOME", str(study / "templateflow"))  # niworkflows would fill an empty one.
    from niworkflows.utils.bids import collect_data

    raw = shutil.copytree(study / "bids", tmp_path / "bids", symlinks=True)
    follow("fMRIPrep, sMRIPrep and QSIPrep", study, tmp_path)
    (found,) = collect_data(str(raw), "01", bids_validate=False)[0]["roi"]
    np.testing.assert_array_equal(voxels(found), voxels(result(study, MASK)))
    assert "*lesion_roi.nii.gz" in (raw / ".bidsignore").read_text()

    theirs = anat(raw, "02", "postop", "label-lesion_roi.nii.gz")
    shutil.copy(found, theirs)
    done = run("resectionprep-export-lesions", study / "out", raw)
    assert done.returncode == 64
    assert "is left as it is" in done.stderr
    assert theirs.read_bytes() == Path(found).read_bytes()


def test_the_group_level_leaves_nobody_out(study, tmp_path):
    long = read_table(study / "out" / GROUP.format("remnant"))
    statuses = {"sub-01": "pass", "sub-02": "warn", "sub-03": "failed", "sub-04": "missing"}
    assert dict(long.groupby("participant_id")["status"].first()) == statuses
    assert long.groupby("participant_id").size().nunique() == 1
    assert long.query("status in ('failed', 'missing')")["resected_percent"].isna().all()

    column, side = "ipsi_Hippocampus_resected_percent", facts(study / "out", "01")["Side"].title()
    own = read_table(result(study, TABLE)).set_index("name").loc[f"{side}-Hippocampus", "resected_percent"]
    wide = read_table(study / "out" / GROUP.format("patients"))
    np.testing.assert_array_equal(wide[column], [own, np.nan, np.nan, np.nan])
    assert wide["contra_Hippocampus_resected_percent"][0] == 0
    out = shutil.copytree(study / "out", tmp_path / "out")
    assert job(study / "bids", out, "--include-estimated", level="group") == 0
    assert read_table(out / GROUP.format("patients"))[column][1] == pytest.approx(own, abs=20)

    plain, flipped = (
        Volume.load(out / f"group_space-{MNI}_label-resection_desc-{desc}_probseg.nii.gz")
        for desc in ("frequency", "frequencyleft")
    )
    assert (plain.data.max(), flipped.data.max()) == (0.5, 1)
    assert flipped.points()[:, 0].max() < 0
    page = (out / "group.html").read_text()
    assert sorted(statuses, key=page.index) == ["sub-03", "sub-04", "sub-02", "sub-01"]
    assert page.count('alt="The outline"') == 2


def test_the_validator_passes_and_pybids_finds_every_output(study, demo):
    for out in (study / "out", demo / "out"):
        done = run("bids-validator-deno", out, "--json")
        errors = [issue for issue in json.loads(done.stdout)["issues"]["issues"] if issue["severity"] == "error"]
        assert (errors, done.returncode) == ([], 0)
    layout = bids.BIDSLayout(study / "out", validate=False, is_derivative=True)
    written = {str(path) for path in study.glob("out/sub-01/*/anat/*")}
    assert written <= set(layout.get(subject="01", return_type="file"))
    (mask,) = layout.get(subject="01", space="preop", label="resection", suffix="mask", extension=".nii.gz")
    assert mask.get_metadata()["SpatialReference"].endswith("sub-01_ses-preop_T1w.nii.gz")


def test_the_boutiques_descriptor_is_the_parsers_and_valid():
    shipped = DOCS.parent / "boutiques.json"
    assert json.loads(shipped.read_text()) == boutiques.descriptor()
    assert run("bosh", "validate", shipped).stdout.strip() == "OK"
