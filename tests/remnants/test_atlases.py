import nibabel as nib
import numpy as np
import pytest
from conftest import anat, ball, put, voxels

from resectionprep.cli.run import main
from resectionprep.data import DATA
from resectionprep.errors import BadDataError, UsageError
from resectionprep.imaging.field_of_view import FieldOfView
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.remnants.atlas import Atlas, atlas_name, atlas_volumes
from resectionprep.remnants.coverage import Gaps
from resectionprep.remnants.table import read_table

GRID = Grid((30, 30, 30), np.diag([2.0, 2, 2, 1]))
BRAIN = Volume(np.ones(GRID.shape, bool), GRID.affine)
REMOVED = Volume(GRID.points()[..., 0] < 20, GRID.affine)
NOTHING = BRAIN.with_data(~BRAIN.data)
WHOLE = Gaps.of(NOTHING, FieldOfView(NOTHING, NOTHING))


def atlas(folder, data, names, affine=GRID.affine, name="atlas-Test_dseg"):
    if names:
        (folder / f"{name}.tsv").write_text(
            "index\tname\n" + "".join(f"{index}\t{text}\n" for index, text in names.items())
        )
    return Volume(data, affine).save(folder / f"{name}.nii.gz")


@pytest.mark.parametrize("full", [1, 100])
def test_overlapping_maps_are_weighted(tmp_path, full):
    maps = np.zeros((*GRID.shape, 2), np.float32)
    maps[5:15, :10, :10, 0], maps[8:28, :10, :10, 1] = 0.5 * full, full
    volumes, outside = atlas_volumes(Atlas.open(atlas(tmp_path, maps, {0: "a", 1: "b"})), BRAIN, REMOVED, None, WHOLE)
    assert volumes.to_dict("split")["index"] == [1, 2]
    np.testing.assert_allclose(volumes, [[4000, 2000], [16000, 1600]])
    assert outside == pytest.approx(REMOVED.data.sum() * 8 - 1200 - 1600)


@pytest.mark.parametrize("value", [1, 5, 100, 255, 1000])
def test_a_mask_counts_whole_whatever_its_value(tmp_path, value):
    mask = np.zeros(GRID.shape, np.int16)
    mask[5:15, 5:10, 5:10] = value
    volumes, _ = atlas_volumes(Atlas.open(atlas(tmp_path, mask, None)), BRAIN, REMOVED, None, WHOLE)
    np.testing.assert_allclose(volumes, [[2000, 1000]])


@pytest.mark.parametrize(("low", "high", "frames"), [(3, 6, 1), (3, 60, 1), (3, 400, 1), (-0.9, 0.9, 1), (3, 6, 2)])
def test_a_statistical_map_is_refused(tmp_path, low, high, frames):
    values = np.zeros((*GRID.shape, frames), np.float32)
    values[5:15, 5:10, 5:10] = np.linspace(low, high, 10).reshape(-1, 1, 1, 1)
    with pytest.raises(BadDataError, match="statistical map, threshold it"):
        Atlas.open(atlas(tmp_path, values, dict(enumerate("ab"[:frames]))))


@pytest.mark.parametrize("as_maps", [False, True])
def test_a_region_that_the_scan_cuts_has_no_percentage(tmp_path, as_maps):
    labels = np.zeros(GRID.shape, np.int16)
    labels[5:15, 5:15, 5:12], labels[5:15, 5:15, 15:25] = 1, 2
    blank = BRAIN.with_data(GRID.points()[..., 2] >= 40)
    brain = BRAIN.with_data(~blank.data)
    data = np.stack([labels == 1, labels == 2], -1).astype(np.uint8) if as_maps else labels
    opened, removed = Atlas.open(atlas(tmp_path, data, {1: "a", 2: "b"})), brain.with_data(REMOVED.data & brain.data)
    volumes, _ = atlas_volumes(opened, brain, removed, None, Gaps.of(brain, FieldOfView(blank, NOTHING)))
    np.testing.assert_allclose(volumes.sort_index(), [[5600, 2800], [np.nan, 2000]])


def test_labels_need_names(tmp_path):
    labels = np.zeros(GRID.shape, np.int16)
    labels[5:15], labels[20:] = 7001, 3
    with pytest.raises(BadDataError, match=r"does not name.*\[3\]"):
        Atlas.open(atlas(tmp_path, labels, {7001: "a"}))
    volumes, _ = atlas_volumes(Atlas.open(atlas(tmp_path, labels, {7001: "a", 3: "b"})), BRAIN, REMOVED, None, WHOLE)
    assert (volumes["resected_mm3"] / volumes["preop_mm3"]).to_dict() == {7001: 0.5, 3: 0}


def test_an_atlas_outside_template_space_is_refused(tmp_path):
    mask = ball(GRID, [55, 55, 55], 12).data.astype(np.uint8)
    with pytest.raises(BadDataError, match="does not lie in MNI152 space"):
        Atlas.open(atlas(tmp_path, mask, None)).require_template_space()


def test_names(tmp_path):
    assert (
        atlas_name(tmp_path / "tpl-MNI152NLin2009cAsym_res-01_atlas-Schaefer2018_desc-100_dseg.nii.gz")
        == "Schaefer2018100"
    )
    assert atlas_name(tmp_path / "my piriform.nii") == "mypiriform"
    with pytest.raises(UsageError):
        atlas_name(tmp_path / "sub-01_seg-DKT_dseg.nii.gz")


def test_freesurfer_labels_and_atlases_feed_the_same_table(demo, tmp_path):
    ours = anat(demo / "out", "demo", "preop", "seg-DKT_dseg.nii.gz")
    labels = nib.load(ours).as_reoriented(nib.orientations.axcodes2ornt("LIA"))
    mgz = tmp_path / "fs/sub-demo_ses-preop/mri/aparc.DKTatlas+aseg.mgz"
    mgz.parent.mkdir(parents=True)
    lacking = np.asarray(labels.dataobj).astype(np.int32)
    lacking[lacking == 26] = 0
    nib.MGHImage(lacking, labels.affine).to_filename(mgz)

    template, native = Volume.load(DATA / "template/dseg.nii.gz"), Volume.load(ours)
    names = {18: "<left>", 54: "right"}
    files = [
        atlas(tmp_path, volume.data * np.isin(volume.data, list(names)), names, volume.affine, name)
        for volume, name in (
            (template, "atlas-Mni_dseg"),
            (native, "sub-demo_atlas-Own_dseg"),
            (native, "sub-other_atlas-No_dseg"),
        )
    ]
    removed = "space-preop_label-resection_mask.nii.gz"
    put(anat(tmp_path / "masks", "demo", "postop", removed), anat(demo / "out", "demo", "postop", removed))
    words = [
        demo / "bids",
        tmp_path / "out",
        "participant",
        "--parcellation",
        "freesurfer",
        "--fs-subjects-dir",
        tmp_path / "fs",
    ]
    words += ["--cavity-masks", tmp_path / "masks", *(word for file in files for word in ("--atlas", file))]
    assert main(list(map(str, words))) == 0

    def table(root, seg):
        return read_table(anat(root, "demo", "postop", f"seg-{seg}_desc-remnant_volumes.tsv")).set_index("index")

    expected, columns = table(demo / "out", "DKT"), ["preop_mm3", "resected_percent"]
    imported = table(tmp_path / "out", "DKT")
    assert imported.loc[26, columns].isna().all()
    np.testing.assert_allclose(imported.drop([0, 26])[columns], expected.drop([0, 26])[columns])
    np.testing.assert_allclose(table(tmp_path / "out", "Own").loc[[18, 54], columns], expected.loc[[18, 54], columns])
    carried = table(tmp_path / "out", "Mni")
    np.testing.assert_allclose(carried.loc[[18, 54], columns], expected.loc[[18, 54], columns], rtol=0.15)
    assert carried["resected_mm3"].sum() == pytest.approx(
        voxels(anat(demo / "out", "demo", "postop", removed)).sum() * 1.2**3, rel=1e-4
    )
    assert not list((tmp_path / "out").rglob("*seg-No_*"))
