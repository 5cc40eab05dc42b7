"""Real hospital scans."""

import json
from pathlib import Path

import numpy as np
import pytest
from conftest import MASK, TABLE, anat, dataset, facts, job, voxels

from resectionprep.errors import BadDataError
from resectionprep.imaging import inspection
from resectionprep.imaging.alignment import CENTRE
from resectionprep.imaging.conform import Source, conform
from resectionprep.imaging.intensity import normalise
from resectionprep.imaging.masks import dice, volume_mm3
from resectionprep.imaging.preparation import INSPECTOR, locate, prepare, recognise
from resectionprep.networks.folder import Network
from resectionprep.remnants.table import read_table
from resectionprep.training.outlines import outlined

OUTLINES = Path(__file__).parents[2] / "benchmarks/outlines.tsv"


def scan(data, subject, session="postop", contrast="T1w"):
    folder = "real_cavities" if subject in ("btp06", "remind022") else "clinic"
    return anat(data / "test" / folder, subject, session, f"{contrast}.nii.gz")


def doubts(out, subject):
    return {finding["Check"] for finding in facts(out, subject)["QC"]["Findings"] if finding["Level"] != "pass"}


@pytest.mark.parametrize(
    ("subject", "session", "contrast"),
    [("ms01", "postop", "T2w"), ("ms01", "postop", "FLAIR"), ("ideas2", "preop", "FLAIR")],
)
def test_another_contrast_is_refused_as_what_it_is(data, subject, session, contrast):
    with pytest.raises(BadDataError, match=f"it looks like a {contrast}"):
        prepare(scan(data, subject, session, contrast))


def test_a_wrong_alignment_is_never_believed(data):
    head = normalise(conform(scan(data, "btp05")))
    to_template, seen = recognise(head)
    assert (seen.contrast, seen.aligned > 0.99) == ("T1w", True)
    back_to_front, upside_down, shifted = np.diag([-1.0, -1, 1, 1]), np.diag([-1.0, 1, -1, 1]), np.eye(4)
    back_to_front[1, 3], upside_down[2, 3], shifted[0, 3] = 2 * CENTRE[1], 2 * CENTRE[2], 17
    for error in (back_to_front, upside_down, shifted):
        assert inspection.inspect(head.smoothed(0.8), error @ to_template, Network.of(INSPECTOR)).aligned < 0.1


def test_a_head_that_lies_face_down_and_feet_first_is_turned_back(data):
    """The inspector alone would accept this one as it lies."""
    head, turn = normalise(conform(anat(data / "test/pairs", "01", "postop", "T1w.nii.gz"))), np.diag([-1.0, 1, -1, 1])
    to_template, seen = recognise(head.moved(turn))
    assert ((to_template @ turn).diagonal() > 0.9).all() and seen.aligned > 0.9


@pytest.fixture(scope="module")
def single(data, tmp_path_factory):
    names = ("btp06", "btp08", "remind022", "stroke", "ms01")
    root = dataset(tmp_path_factory.mktemp("single") / "bids", **{name: {"postop": scan(data, name)} for name in names})
    assert job(root, root / "derivatives/ours", "--segment-only") == 0
    return root / "derivatives/ours"


@pytest.mark.parametrize(("subject", "side", "least"), [("btp06", "right", 0.85), ("btp08", "left", 0.7)])
def test_real_cavities_are_outlined(single, data, subject, side, least):
    found = Source.open(anat(single, subject, "postop", MASK)).read()
    assert dice(found.data > 0, outlined(OUTLINES, scan(data, subject)).data) > least
    assert (facts(single, subject)["Side"], facts(single, subject)["QC"]["Status"] == "fail") == (side, False)


def test_a_defect_in_gliosis_is_found_on_its_side(single):
    assert facts(single, "remind022")["Side"] == "right"
    assert facts(single, "remind022")["QC"]["Status"] != "fail"


def test_what_is_no_resection_does_not_pass_for_one(single):
    assert facts(single, "ms01")["QC"]["Status"] == "no cavity found"
    assert "infarct_ml" in doubts(single, "stroke") - doubts(single, "btp06")


def test_nothing_is_removed_between_two_visits_after_surgery(data, tmp_path):
    bids = dataset(
        tmp_path / "bids",
        btp08={session: scan(data, "btp08", session) for session in ("preop", "postop")},
        ideas2={"preop": scan(data, "ideas2", "preop")},
    )
    assert job(bids, out := tmp_path / "out") == 0
    assert facts(out, "btp08")["QC"]["Status"] == "warn"
    assert "grey_white_contrast" in doubts(out, "btp08")
    assert voxels(anat(out, "btp08", "postop", MASK)).any()
    assert volume_mm3(Source.open(anat(out, "btp08", "postop", f"space-preop_{MASK}")).read()) < 2000
    assert read_table(anat(out, "btp08", "postop", TABLE))["resected_mm3"].sum() < 2000
    assert "no post-op scan" in json.loads((out / "logs/sub-ideas2.json").read_text()).values()


@pytest.mark.slow
def test_a_bare_shrunken_brain_is_accepted_and_upright(data):
    path = data / "test/mindboggle/trt06_T1w.nii.gz"
    to_template, _, in_view = locate(normalise(conform(path)), path)
    assert in_view > 0.7 and to_template.diagonal().min() > 0.9
