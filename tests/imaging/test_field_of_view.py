"""Scans that end in the brain, at any surface, and whole scans that merely have zeros."""

import numpy as np
import pytest
from conftest import MASK, TABLE, anat, ball, dataset, facts, job, put, scans, truth
from pypdf import PdfReader

from resectionprep import qc
from resectionprep.imaging.conform import Source
from resectionprep.imaging.field_of_view import FieldOfView
from resectionprep.imaging.masks import on_grid, volume_mm3
from resectionprep.imaging.preparation import prepare
from resectionprep.imaging.resampling import resample
from resectionprep.imaging.template import HEAD, shipped_template, template_labels
from resectionprep.remnants import surgical
from resectionprep.remnants.coverage import Gaps, known_volumes, regions_out_of_view
from resectionprep.remnants.estimate import fill_cavity
from resectionprep.remnants.nodes import node_table
from resectionprep.remnants.table import label_volumes, read_table, remnant_table
from resectionprep.reports.content import section_content

STILL = np.eye(4)
X, Y, Z = HEAD.coordinates()
LABELS = resample(template_labels(), HEAD, order=0)
WHOLE = shipped_template().head.with_data(np.maximum(shipped_template().head.data, 0.03))
CAVITY = ball(HEAD, [-48, -10, -22], 14)
SURFACES = {"slanted": Y - Z > 12, "notched": (Y > -10) & (Z < -15), "curved": ball(HEAD, [-90, -10, -22], 44).data}


def blanked(where, scan=WHOLE):
    return scan.with_data(scan.data * ~where)


def level(scan, cavity=CAVITY):
    (finding,) = qc.findings(qc.extent.cavity_metrics(cavity, FieldOfView.of(scan, STILL, cavity)))
    return finding.level


def table_of(scan, removed=CAVITY, postop=None):
    view = FieldOfView.of(scan, STILL)
    labels = view.cleared(resample(LABELS, scan.grid, order=0))
    volumes, rest = label_volumes(labels, on_grid(removed, scan.grid))
    gaps = Gaps.of(labels, view, postop and FieldOfView.of(postop, STILL)).by_label(labels, STILL)
    return remnant_table(known_volumes(volumes, gaps), rest, qc.SessionResult(qc.PASS, "user")), labels


@pytest.mark.parametrize("surface", SURFACES)
@pytest.mark.parametrize("stripped", [False, True])
def test_an_edge_of_any_shape_through_the_cavity_fails(surface, stripped):
    scan = blanked((shipped_template().outside_mm.data > 2) & stripped)
    assert level(scan) == qc.PASS
    seen = blanked(SURFACES[surface], CAVITY)
    assert level(blanked(SURFACES[surface], scan), seen) == qc.FAIL


def test_a_cavity_without_signal_is_not_out_of_view():
    assert level(blanked(CAVITY.data)) == qc.PASS
    open_cavity = ball(HEAD, [-56, -15, -15], 20)
    assert level(blanked(open_cavity.data | (shipped_template().outside_mm.data > 0)), open_cavity) == qc.PASS


@pytest.mark.parametrize("scan", [blanked(Z + Y / 5 > 55), WHOLE.crop(np.s_[:, :, :72])], ids=["slanted", "cropped"])
def test_a_missing_vertex_hides_no_removed_tissue(scan):
    (table, labels), (whole, _) = table_of(scan), table_of(WHOLE)
    np.testing.assert_array_equal(table["resected_mm3"].fillna(0), whole["resected_mm3"].fillna(0))
    known = table["preop_mm3"].notna()
    np.testing.assert_allclose(table["preop_mm3"][known], whole["preop_mm3"][known], rtol=0.06)
    rows = table.set_index("name")
    assert rows.loc["Left-Cerebral-White-Matter", ["preop_mm3", "remnant_mm3", "resected_percent"]].isna().all()
    assert rows.loc["Left-Cerebral-White-Matter", "resected_mm3"] > 1000
    assert rows.loc[["Left-Hippocampus", "ctx-lh-middletemporal"], "preop_mm3"].notna().all()

    removed = on_grid(CAVITY, labels.grid)
    halves = surgical.hemispheres(labels, removed, removed.with_data(0 * removed.data), STILL, table)
    parts = surgical.surgical_table(halves, qc.SessionResult(qc.PASS, "user")).set_index("name")
    assert np.isnan(parts.loc["Left-Frontal-Total", "preop_mm3"])
    white_mm3 = parts["resected_mm3"].filter(regex="^Left-.*White").sum()
    assert white_mm3 == pytest.approx(rows.loc["Left-Cerebral-White-Matter", "resected_mm3"])


def test_whether_a_cut_node_is_a_sliver_is_not_known():
    nodes = node_table(table_of(blanked(Z > 55), ball(HEAD, [-15, 30, 40], 10))[0]).set_index("name")
    assert nodes["dropped"].isna()["ctx-lh-superiorfrontal"]
    assert nodes.loc["ctx-rh-superiorfrontal", "dropped"] == 0


def test_a_region_that_the_postop_scan_misses_is_not_called_intact():
    postop = blanked(Z > 40)
    rows = table_of(WHOLE, postop=postop)[0].set_index("name")
    assert rows.loc["ctx-rh-paracentral", "preop_mm3"] > 0
    assert np.isnan(rows.loc["ctx-rh-paracentral", "resected_mm3"])
    assert rows.loc["Right-Hippocampus", "resected_mm3"] == 0
    named = regions_out_of_view(FieldOfView.of(postop, STILL), STILL)
    assert "Right paracentral" in named
    assert "Right hippocampus" not in named


def test_removed_tissue_outside_the_preop_scan_fails():
    measures = qc.extent.preop_view_metrics(CAVITY.points(), FieldOfView.of(blanked(SURFACES["slanted"]), STILL))
    assert measures["removed_out_of_view"] == pytest.approx(100 * SURFACES["slanted"][CAVITY.data].mean(), abs=2)
    assert qc.findings(measures)[0].level == qc.FAIL


def test_a_cavity_is_not_filled_from_a_side_that_is_out_of_view():
    restored = fill_cavity(blanked((X > 30) | CAVITY.data), CAVITY, STILL, shipped_template())
    assert restored.data[CAVITY.data].mean() == pytest.approx(WHOLE.data[CAVITY.data].mean(), abs=0.1)


@pytest.mark.parametrize(
    "name",
    [
        "test/pairs/sub-01/ses-preop/anat/sub-01_ses-preop",
        "test/pairs/sub-02/ses-postop/anat/sub-02_ses-postop",
        "test/clinic/sub-ideas2/ses-preop/anat/sub-ideas2_ses-preop",
        "test/clinic/sub-ms01/ses-postop/anat/sub-ms01_ses-postop",
        "train/brains_1mm/mnesample",
        "test/mindboggle/trt01",
    ],
)
def test_whole_real_brains_are_not_cut(data, name):
    scan = prepare(data / f"{name}_T1w.nii.gz")
    assert not FieldOfView.of(scan.image, scan.to_template).missing.data.any()


def test_a_real_scan_without_its_vertex_accounts_for_all_of_its_cavity(data, tmp_path):
    assert job(data / "test/real_cavities", tmp_path, "--participant-label", "btp06") == 0
    summary, table = facts(tmp_path, "btp06"), read_table(anat(tmp_path, "btp06", "postop", TABLE))
    assert 1 <= table["resected_mm3"].sum() / summary["VolumeMm3"] < 1.3  # With the estimated collapse.
    assert table.loc[0, "resected_mm3"] < 0.25 * summary["VolumeMm3"]
    content = section_content("postop", qc.SessionResult.from_sidecar(summary), [], table, None)
    rows = {row["title"]: row for row in content["tables"][-1][1]}
    assert rows["Right cerebral white matter"]["resected_percent"] is None
    shown_ml = sum(row["resected_mm3"] for row in rows.values()) / 1000
    assert f"{shown_ml:.1f} ml" == dict(content["figures"])["Tissue removed (estimated)"]
    (note,) = [note["text"] for note in content["notes"] if note["lead"] == "Not measured."]
    assert "Left superior frontal" in note
    assert "hippocampus" not in note


def test_a_defaced_preop_brain_and_a_speck_reach_every_table_and_report(demo, tmp_path):
    before, cavity = Source.open(scans(demo)["preop"]).read(), Source.open(truth(demo)).read()
    known = facts(demo / "out", "demo")
    _, y, z = before.moved(np.array(known["PreopToTemplate"])).grid.coordinates()
    bids = dataset(tmp_path / "bids", x={"preop": blanked(y + z > 72, before), "postop": scans(demo)["postop"]})
    speck = ball(cavity.moved(np.array(known["PostopToTemplate"])).grid, [-30, -60, 30], 2.7)
    put(anat(tmp_path / "masks", "x", "postop", MASK), cavity.with_data((cavity.data > 0) | speck.data))
    atlas = put(tmp_path / "sub-x_atlas-Front_mask.nii.gz", before.with_data((y > 30) & (z > 10)))
    away = put(tmp_path / "sub-x_atlas-Away_mask.nii.gz", before.with_data((y > 30) & (z < -70)))
    out = tmp_path / "out"
    assert job(bids, out, "--cavity-masks", tmp_path / "masks", "--atlas", atlas, "--atlas", away) == 0

    summary = facts(out, "x")
    assert (summary["Side"], [site["Outlying"] for site in summary["Components"]]) == ("right", [False, True])
    assert [found["Check"] for found in summary["QC"]["Findings"] if found["Level"] != qc.PASS] == ["outlying_ml"]
    assert summary["Notes"] == ["The table of atlas Away is n/a: the atlas does not overlap the brain."]
    rows = read_table(anat(out, "x", "postop", TABLE)).set_index("name")
    assert rows.loc["ctx-lh-superiorfrontal", ["preop_mm3", "resected_percent"]].isna().all()
    assert rows.loc["Right-Amygdala", "resected_percent"] > 50
    removed = Source.open(anat(out, "x", "postop", f"space-preop_{MASK}")).read()
    assert rows["resected_mm3"].sum() == pytest.approx(volume_mm3(removed), abs=1)
    assert not Source.open(anat(out, "x", "preop", "seg-DKT_dseg.nii.gz")).read().data[y + z > 72].any()
    front = read_table(anat(out, "x", "postop", TABLE.replace("DKT", "Front"))).iloc[1]
    assert np.isnan(front["preop_mm3"])
    assert read_table(anat(out, "x", "postop", "desc-extent_measures.tsv"))["hippocampus_remaining_length_mm"][0] > 0
    for text in ((out / "sub-x.html").read_text(), PdfReader(out / "sub-x.pdf").pages[0].extract_text()):
        assert all(words in " ".join(text.split()) for words in ("Left superior frontal", "The rows add up to"))
