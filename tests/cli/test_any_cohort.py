"""Cohorts that are not in BIDS, post-op scans of other contrasts, and a second operation."""

import numpy as np
import pytest
from conftest import MASK, TABLE, anat, ball, facts, job, scans, truth
from nibabel.affines import apply_affine
from scanner_files import leaks, write_dicom

from resectionprep.imaging.conform import Source, conform
from resectionprep.imaging.inspection import CT
from resectionprep.imaging.masks import volume_mm3
from resectionprep.imaging.resampling import resample
from resectionprep.imaging.template import shipped_template
from resectionprep.imaging.volume import Volume
from resectionprep.imaging.warp import Warp
from resectionprep.remnants.table import read_table
from resectionprep.training.simulation.contrasts import redraw


def listed(root, *rows):
    (root / "scans.csv").write_text("\n".join(["participant_id,session,role,path,mask,date", *rows]))
    (root / "export").mkdir(exist_ok=True)
    return root / "export", root / "out", "--scans-table", root / "scans.csv"


def hippocampus(table):
    return read_table(table).set_index("name").loc["Right-Hippocampus", "resected_percent"]


def test_a_ct_with_a_mask_gives_the_t1ws_table_and_without_one_is_refused(demo, tmp_path):
    scan, to_template = Volume.load(scans(demo)["postop"]), np.array(facts(demo / "out", "demo")["PostopToTemplate"])
    outside_mm = resample(shipped_template().outside_mm.moved(np.linalg.inv(to_template)), scan.grid).data
    outside_mm[(outside_mm == 0) & (scan.data < 20)] = 50
    image = scan.with_data(scan.data / np.float32(400))
    ct = image.with_data(redraw(CT, image, np.float32(outside_mm < 2), outside_mm, np.random.default_rng(1)))
    write_dicom(Volume.load(scans(demo)["preop"]), tmp_path / "export/Secretname")
    ct.save(tmp_path / "export/Secretname ct.nii.gz"), ct.save(tmp_path / "export/other.nii.gz")
    rows = "a,,pre,Secretname,,", f"a,,post,Secretname ct.nii.gz,{truth(demo)},", "b,,post,other.nii.gz,,"
    assert job(*(words := listed(tmp_path, *rows))) == 65
    assert job(*words, level="group") == 0
    out = tmp_path / "out"
    assert hippocampus(anat(out, "a", "postop", TABLE)) == pytest.approx(
        hippocampus(anat(demo / "out", "demo", "postop", TABLE)), abs=12
    )
    patients = read_table(out / "group_seg-DKT_desc-patients_volumes.tsv")
    assert patients["status"].tolist() == ["warn", "failed"]
    assert "looks like a CT" in patients["excluded_because"][1]
    assert leaks(out, "Secretname", tmp_path) == []


def test_a_real_flair_and_t2w_land_where_the_same_visits_t1w_does(data, tmp_path):
    """Nothing was removed of this patient. The mask is a ball in the right frontal lobe."""
    before, rows = anat(data / "test/clinic", "ms01", "preop", "T1w.nii.gz"), []
    after = {name: anat(data / "test/clinic", "ms01", "postop", f"{name}.nii.gz") for name in ("T1w", "FLAIR", "T2w")}
    head = conform(after["T1w"])
    centre = head.with_data(head.data > head.data.mean()).points().mean(0) + np.array([28, 25, 30])
    for name, scan in after.items():
        mask = ball(Source.open(scan).grid, centre, 12).save(tmp_path / f"{name}.nii")
        rows.append(f"a,{name},post,{scan},{mask},")
    assert job(*listed(tmp_path, f"a,,pre,{before},,", *rows)) == 0
    places, points = {}, ball(head.grid, centre, 30).points()[::20]
    for name in after:
        ends = "from-preop_to-postop", "from-postop_to-preop"
        places[name] = Warp.read_itk(*(anat(tmp_path / "out", "a", name, f"{e}_mode-image_xfm.h5") for e in ends))
    for name in ("FLAIR", "T2w"):
        off_mm = np.linalg.norm(places[name].to_moving(points) - places["T1w"].to_moving(points), axis=1)
        assert off_mm.mean() < 1.7  # The FLAIR's is 1.45 to 1.48, by the processor.


def test_a_second_operation_is_measured_alone_and_in_the_total(demo, tmp_path):
    first, cavity = Volume.load(scans(demo)["postop"]), Volume.load(truth(demo))
    to_scan = np.linalg.inv(facts(demo / "out", "demo")["PostopToTemplate"])
    further = ball(first.grid, apply_affine(to_scan, [30, 42, 18]), 15)
    fluid = np.random.default_rng(0).choice(first.data[cavity.data > 0], first.data.shape)
    first.with_data(np.where(further.data, fluid, first.data)).save(tmp_path / "second.nii.gz")
    before, between = scans(demo).values()
    rows = [f"a,1,pre,{before},,2020-01-01", f"a,2,post,{between},,2020-06-01", f"a,2,pre,{between},,2020-06-01"]
    words = listed(tmp_path, *rows, f"a,3,post,{tmp_path}/second.nii.gz,,2022-01-01")
    assert job(*words, "--postop-session", "3") == job(*words, level="group") == 0
    out = tmp_path / "out"
    alone, total = (anat(out, "a", "3", f"seg-DKT_desc-{desc}_volumes.tsv") for desc in ("operation", "remnant"))
    assert read_table(alone)["resected_mm3"].sum() == pytest.approx(volume_mm3(further), rel=0.15)
    whole_mm3 = volume_mm3(Volume.load(truth(demo, f"space-preop_{MASK}"))) + volume_mm3(further)
    assert read_table(total)["resected_mm3"].sum() == pytest.approx(whole_mm3, rel=0.15)
    assert hippocampus(alone) == 0 < 40 < hippocampus(total)
    (patient,) = read_table(out / "group_seg-DKT_desc-patients_volumes.tsv").to_dict("records")
    assert (str(patient["session"]), patient["operations"]) == ("3", 2)
