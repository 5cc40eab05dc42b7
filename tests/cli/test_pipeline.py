"""The commands as users run them, on the demo's patient."""

import json
import re
import shutil
import signal
from pathlib import Path

import ants
import nibabel as nib
import numpy as np
import pytest
from conftest import MASK, TABLE, anat, dataset, facts, job, put, run, scans, truth, voxels
from nibabel.orientations import axcodes2ornt

from resectionprep.cavity import networks
from resectionprep.imaging.conform import Source
from resectionprep.imaging.itk import read_composite
from resectionprep.imaging.masks import dice
from resectionprep.imaging.resampling import sample
from resectionprep.imaging.template import shipped_template
from resectionprep.imaging.volume import Volume
from resectionprep.remnants.table import read_table


def test_every_promised_output_is_written_on_its_grid(demo):
    out = demo / "out"
    images = {
        ("preop", "seg-DKT_dseg"): "preop",
        ("postop", "label-resection_mask"): "postop",
        ("postop", "label-resection_probseg"): "postop",
        ("postop", "space-preop_label-resection_mask"): "preop",
        ("postop", "seg-DKT_desc-remnant_dseg"): "postop",
        ("postop", "space-preop_seg-DKT_desc-remnant_dseg"): "preop",
    }
    for (session, name), grid in images.items():
        image, scan = nib.load(anat(out, "demo", session, f"{name}.nii.gz")), nib.load(scans(demo)[grid])
        assert image.shape == scan.shape
        np.testing.assert_array_equal(image.affine, scan.affine)
        assert json.loads(anat(out, "demo", session, f"{name}.json").read_text())["Sources"]
    assert json.loads((out / "dataset_description.json").read_text())["ResectionprepFormatVersion"] == 1
    assert "17\tLeft-Hippocampus" in (out / "seg-DKT_dseg.tsv").read_text()
    assert "*_xfm.*" in (out / ".bidsignore").read_text()
    assert "Brett M" in (out / "logs/CITATION.md").read_text()
    assert not list(out.rglob(".partial*"))


def test_masks_and_table_agree_with_the_truth_and_each_other(demo):
    def result(ending):
        return anat(demo / "out", "demo", "postop", ending)

    cavity, removed = voxels(result(MASK)) > 0, voxels(result(f"space-preop_{MASK}")) > 0
    assert dice(cavity, voxels(truth(demo)) > 0) > 0.88
    assert dice(removed, voxels(truth(demo, f"space-preop_{MASK}")) > 0) > 0.85
    np.testing.assert_array_equal(voxels(result("label-resection_probseg.nii.gz")) > 0.5, cavity)
    assert not voxels(result("seg-DKT_desc-remnant_dseg.nii.gz"))[cavity].any()
    side = "right" if Volume.load(truth(demo, f"space-preop_{MASK}")).points()[:, 0].mean() > 0 else "left"
    assert (facts(demo / "out", "demo")["Side"], facts(demo / "out", "demo")["QC"]["Status"]) == (
        side,
        "pass",
    )

    table = read_table(result(TABLE)).set_index("name")
    assert table["resected_mm3"].sum() == pytest.approx(removed.sum() * 1.2**3, rel=1e-5)
    other = {"left": "Right", "right": "Left"}[side]
    assert table.loc[f"{side.title()}-Amygdala", "resected_percent"] > 50
    assert table.loc[f"{other}-Hippocampus", "resected_percent"] == 0
    assert set(table["basis"]) == {"networks, preop seen"}


def test_the_demos_table_is_the_stored_one(demo):
    """Processors round differently, which moves a few voxels. After a meant change, store the new table."""
    stored = read_table(Path(__file__).with_name("demo_table.tsv")).set_index("name")
    table = read_table(anat(demo / "out", "demo", "postop", TABLE)).set_index("name").loc[stored.index]
    np.testing.assert_allclose(table["preop_mm3"], stored["preop_mm3"], rtol=0.02, atol=30)
    apart = (table["resected_percent"] - stored["resected_percent"]).abs()[stored["preop_mm3"] > 1000]
    assert apart.max() < 4 and apart.nlargest(8).mean() < 2.5


def test_the_kept_stages_show_no_face(demo, tmp_path):
    sidecar, images = facts(demo / "out", "demo"), []
    for archive in (demo / "out/stages/sub-demo").iterdir():
        shutil.unpack_archive(archive, tmp_path / archive.stem)
        images += (tmp_path / archive.stem).glob("*.nii.gz")
    assert len(images) == 9
    for image in images:
        to_template = np.array(sidecar["PreopToTemplate" if image.parent.name[:3] == "pre" else "PostopToTemplate"])
        points = Source.open(image).read().moved(to_template).points()
        assert (sample(shipped_template().outside_mm, points, mode="nearest") < 20).all(), image


def test_ants_applies_the_saved_transforms(demo):
    for source, target, name in (
        ("preop", "postop", "from-preop_to-postop"),
        ("postop", "preop", "from-postop_to-preop"),
    ):
        fixed, moving = (ants.image_read(str(scans(demo)[session])) for session in (target, source))
        transform = str(anat(demo / "out", "demo", "postop", f"{name}_mode-image_xfm.h5"))
        moved = ants.apply_transforms(fixed, moving, [transform]).numpy()
        assert np.corrcoef(moved.ravel(), fixed.numpy().ravel())[0, 1] > 0.95


def test_report_shows_in_a_browser_and_loads_nothing(demo, tmp_path):
    page = demo / "out/sub-demo.html"
    assert not re.search(r'(src|href)="(?!data:)|url\(', page.read_text())
    if not (browser := shutil.which("chromium")):
        pytest.skip("needs chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=browser).new_context(offline=True).new_page()
        tab.goto(page.as_uri())
        assert tab.eval_on_selector_all("img", "all => all.map(image => image.naturalWidth > 500)") == [True] * 4
        text = tab.inner_text("body")
    for part in (
        "cavity of",
        "Hippocampal remnant",
        "Regions by percentage removed",
        "Quality checks",
        "Avants",
    ):
        assert part in text
    assert "Inf-Lat-Vent" not in text


def test_mixed_cohort_goes_on_past_failures(demo, tmp_path, caplog):
    before, after = scans(demo).values()
    reordered = tmp_path / "pir.nii.gz"
    nib.load(after).as_reoriented(axcodes2ornt("PIR")).to_filename(reordered)
    (tmp_path / "empty.nii.gz").touch()
    head = Volume.load(before)
    bids = dataset(
        tmp_path / "bids",
        a={"post": tmp_path / "empty.nii.gz"},
        b={"01": before, "02": after},
        c={"Post": after, "postop6m": reordered},
        d={"pre": before, "post": before},
        e={"pre": after, "post": before},
        f={"post": head.with_data(np.random.default_rng(0).integers(0, 99, head.data.shape, np.int16))},
        g={"post": head.with_data(np.where(head.data > 40, 600 - head.data, 0).clip(0).astype(np.int16))},
    )
    out = tmp_path / "out"
    assert job(bids, out, "--segment-only") == 65
    assert "4 of 7 subjects failed: a, b, f, g" in caplog.text
    assert "sub-a_ses-post_T1w.nii.gz cannot be read" in caplog.text
    assert "01, 02. Name the sessions with --postop-session" in caplog.text
    assert "sub-g_ses-post_T1w.nii.gz does not look like a T1-weighted head" in caplog.text
    assert "Traceback" not in caplog.text
    assert re.search(r"3 of 7 subjects have ended; about 0:\d\d:\d\d left", caplog.text)
    assert sorted(path.name for path in out.glob("sub-*.html")) == ["sub-c.html", "sub-d.html", "sub-e.html"]
    assert not list(out.rglob("*_volumes.tsv"))

    plain, turned = (Source.open(anat(out, "c", session, MASK)).read() for session in ("Post", "postop6m"))
    assert dice(plain.data > 0, voxels(truth(demo)) > 0) > 0.85
    assert dice(plain.data > 0, turned.data > 0) > 0.9999
    assert nib.aff2axcodes(nib.load(anat(out, "c", "postop6m", MASK)).affine) != ("R", "A", "S")
    assert facts(out, "d", "post")["QC"]["Status"] == "no cavity found"
    assert facts(out, "e", "post")["QC"]["Status"] == "fail"
    assert "sessions seem to be swapped" in caplog.text


def test_a_signal_within_a_stage_stops_the_whole_run(demo, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(networks, "find", lambda *_: signal.raise_signal(signal.SIGTERM))
    bids = dataset(tmp_path / "bids", a={"post": scans(demo)["postop"]}, b={"post": scans(demo)["postop"]})
    assert job(bids, tmp_path / "out") == 130
    assert "sub-a: started" in caplog.text
    assert "sub-b: started" not in caplog.text
    assert "failed" not in caplog.text


def test_no_cavity_is_said_everywhere(demo, tmp_path, caplog):
    bids, out = dataset(tmp_path / "bids", x={"postop": scans(demo)["preop"]}), tmp_path / "out"
    assert job(bids, out) == 0
    assert not voxels(anat(out, "x", "postop", MASK)).any()
    table = read_table(anat(out, "x", "postop", TABLE))
    assert set(table["status"]) == {facts(out, "x")["Summary"]} == {"no cavity found"}
    assert table[["resected_mm3", "remnant_mm3", "resected_percent"]].isna().all(axis=None)
    assert "sub-x ses-postop: no cavity found" in caplog.text
    assert "No cavity found" in (out / "sub-x.html").read_text()
    assert not list(out.rglob("*remnant_dseg*"))


def test_without_a_preop_scan_the_table_is_marked_as_estimated(demo, tmp_path):
    out = shutil.copytree(demo / "out", tmp_path / "out")
    mine = put(anat(out, "demo", "postop", f"desc-mine_{MASK}"), truth(demo))
    assert job(demo / "bids", out, "--ignore", "preop") == 0
    estimated, seen = (read_table(anat(root, "demo", "postop", TABLE)) for root in (out, demo / "out"))
    assert set(estimated["basis"]) == {"networks, preop estimated"}
    touched = seen["resected_percent"] > 5
    assert (estimated["resected_percent"] - seen["resected_percent"])[touched].abs().mean() < 6
    assert "<b>Estimated.</b>" in (out / "sub-demo.html").read_text()
    assert not list(out.rglob("*space-preop*")) + list(out.rglob("*.h5"))
    assert mine.exists()


def test_a_second_operation_counts_only_what_is_newly_removed(demo, tmp_path):
    before, removed = Volume.load(scans(demo)["preop"]), Volume.load(truth(demo, f"space-preop_{MASK}"))
    front = before.grid.coordinates()[1] > np.median(removed.points()[:, 1])
    old, new = (removed.data > 0) & front, (removed.data > 0) & ~front
    operated = before.with_data(np.where(old, 85, before.data).astype(np.int16))
    bids, out = dataset(tmp_path / "bids", x={"preop": operated, "postop": scans(demo)["postop"]}), tmp_path / "out"
    assert job(bids, out) == 0
    found = voxels(anat(out, "x", "postop", f"space-preop_{MASK}")) > 0
    assert found[old].mean() < 0.1 < 0.8 < found[new].mean()
    checks = facts(out, "x")["QC"]
    values = {finding["Check"]: finding["Value"] for finding in checks["Findings"]}
    assert checks["Status"] == "warn"
    assert values["earlier_cavity_ml"] == pytest.approx(old.sum() * 1.2**3 / 1000, rel=0.15)


def test_supplied_masks_and_corrections_rerun_no_slow_stage_that_they_do_not_change(demo, tmp_path):
    out, work = shutil.copytree(demo / "out", tmp_path / "out"), tmp_path / "12[3].work,a"
    masks = shutil.copytree(demo / "bids/derivatives/truth", tmp_path / "masks")
    options, stages = ("--cavity-masks", masks, "-w", work), out / "stages/sub-demo"

    def computed():
        return {path.name: path.stat().st_mtime_ns for path in stages.iterdir()}

    before = computed()
    assert job(demo / "bids", out, *options) == 0
    table, labels = (
        read_table(anat(out, "demo", "postop", TABLE)),
        voxels(anat(out, "demo", "preop", "seg-DKT_dseg.nii.gz")),
    )
    counts = np.bincount(labels[voxels(truth(demo, f"space-preop_{MASK}")) > 0], minlength=2036)
    np.testing.assert_allclose(table["resected_mm3"].fillna(0), counts[table["index"]] * 1.2**3, rtol=1e-5, atol=1e-3)
    assert set(table["basis"]) == {"user, preop seen"}

    first = computed()
    assert [name for name in first if first[name] != before[name]] == ["postop_postop_wf.syn.zip"]
    assert not list(work.rglob("find")) + list(work.rglob("unet_*"))
    anat(out, "demo", "postop", MASK).unlink()
    assert job(demo / "bids", out, *options) == 0
    assert computed() == first
    np.testing.assert_array_equal(voxels(anat(out, "demo", "postop", MASK)), voxels(truth(demo)))

    # A copy of our own outputs, with a corrected cavity beside ours and the pre-op mask left as it was.
    shutil.copytree(demo / "out", masks, dirs_exist_ok=True)
    cavity = Volume.load(truth(demo))
    cavity.data[:, int(np.median(np.argwhere(cavity.data)[:, 1])) :] = 0
    cavity.save(tmp_path / "edit.nii.gz").rename(anat(masks, "demo", "postop", "label-resection_mask.voi"))
    assert job(demo / "bids", out, *options, "--atlas", tmp_path / "sub-{subject}_atlas-Lost_dseg.nii.gz") == 0
    np.testing.assert_array_equal(voxels(anat(out, "demo", "postop", MASK)), cavity.data)
    assert read_table(anat(out, "demo", "postop", TABLE.replace("DKT", "Lost")))["resected_mm3"].isna().all()
    assert "The table of the atlas Lost is n/a" in (out / "sub-demo.html").read_text()
    assert computed()["postop_postop_wf.rigid.zip"] == before["postop_postop_wf.rigid.zip"]
    assert read_table(anat(out, "demo", "postop", TABLE))["resected_mm3"].sum() < 0.7 * table["resected_mm3"].sum()


@pytest.mark.parametrize(("share", "refitted"), [(0.05, False), (0.4, True)])
def test_only_a_large_correction_has_the_warp_fitted_again(demo, tmp_path, share, refitted):
    out = shutil.copytree(demo / "out", tmp_path / "out")
    stages = {path: path.stat().st_mtime_ns for path in out.glob("stages/*/*")}
    cavity = Volume.load(anat(out, "demo", "postop", MASK))
    cavity.data.flat[np.flatnonzero(cavity.data)[: int(share * cavity.data.sum())]] = 0
    put(anat(out / "review", "demo", "postop", MASK), cavity)
    assert job(demo / "bids", out) == 0
    assert stages == {path: path.stat().st_mtime_ns for path in out.glob("stages/*/*")}
    name = "from-preop_to-postop_mode-image_xfm.h5"
    old, new = (read_composite(anat(root, "demo", "postop", name))[1].data for root in (demo / "out", out))
    assert (np.abs(new - old).max() > 1e-4) == refitted
    old, new = (read_table(anat(root, "demo", "postop", TABLE))["resected_mm3"].sum() for root in (demo / "out", out))
    assert 0.3 * share < 1 - new / old < 1.5 * share  # Tissue that has turned to fluid beside a mask still counts.
    assert not anat(out, "demo", "postop", "label-resection_desc-views_dseg.nii.gz").exists()


def test_failed_qc_leaves_no_numbers(demo, tmp_path):
    """The field of view ends in the middle of the cavity."""
    scan, cavity = Volume.load(scans(demo)["postop"]), Volume.load(truth(demo))
    cut = scan.crop((slice(None), slice(None), slice(int(np.median(np.argwhere(cavity.data)[:, 2])), None)))
    out = tmp_path / "out"
    assert job(dataset(tmp_path / "bids", x={"postop": cut}), out) == 0
    table = read_table(anat(out, "x", "postop", TABLE))
    assert set(table["status"]) == {"fail"}
    assert table["resected_percent"].isna().all()
    assert "runs out of the post-op scan" in (out / "sub-x.html").read_text()
    assert not list(out.rglob("*remnant_dseg*"))


def test_folders_that_would_be_harmed_are_refused(demo, tmp_path):
    bids = dataset(tmp_path / "bids", x=scans(demo))
    other = dataset(tmp_path / "other")
    before = sorted(tmp_path.rglob("*"))
    assert job(bids, bids / "out") == 64
    assert job(bids, tmp_path / "out", "-w", bids / "sub-x") == 64
    assert job(bids, other) == 64
    assert job(bids, demo / "out", "--cavity-masks", demo / "out") == 64
    assert job(bids, tmp_path / "out", "--cavity-masks", other) == 66
    assert job(tmp_path, tmp_path / "out") == 16
    assert sorted(tmp_path.rglob("*")) == before


def test_help_and_usage():
    assert "--cavity-masks" in run("resectionprep", "--help").stdout
    assert run("resectionprep", "a", "b", "participant", "--nprocs", "0").returncode == 64
    assert run("resectionprep", "a", "b", "participant", "--parcellation", "freesurfer").returncode == 64
