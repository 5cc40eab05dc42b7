"""The interfaces as a Nipype user meets them."""

import importlib
import inspect
import pickle
import pkgutil
from pathlib import Path

import ants
import nibabel as nib
import numpy as np
import pytest
from conftest import ball
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import from_matvec
from nipype import Node
from nipype.interfaces.base import traits
from scipy.spatial.transform import Rotation

from resectionprep import interfaces, qc
from resectionprep.errors import BadDataError
from resectionprep.imaging.conform import Source
from resectionprep.imaging.itk import read_affine, to_ants, write_affine
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.imaging.warp import Warp
from resectionprep.interfaces.base import Stage
from resectionprep.interfaces.outputs import Export
from resectionprep.interfaces.traits import Image, Result, Transforms

MODULES = [f"resectionprep.interfaces.{module.name}" for module in pkgutil.iter_modules(interfaces.__path__)]
STAGES = {
    kind
    for module in (*MODULES, "resectionprep.tle.interfaces")
    for _, kind in inspect.getmembers(importlib.import_module(module), inspect.isclass)
    if issubclass(kind, Stage) and kind.compute is not Stage.compute
}
GRID = Grid((30, 34, 26), from_matvec(np.diag([2.0, 2, 3]), [-30, -40, -20]))
BLOB = ball(GRID, [-8, 3, 10], 12)
MOVE = from_matvec(Rotation.from_euler("z", 12, degrees=True).as_matrix(), [7, -4, 3])


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("stage", sorted(STAGES, key=str))
def test_every_trait_is_typed_and_described(stage):
    assert stage.__doc__ and stage.__doc__.splitlines()[0] in stage.help(returnhelp=True)
    for spec in (stage.input_spec(), stage.output_spec()):
        for name in spec.get():
            assert spec.trait(name).desc, name
            assert not isinstance(spec.trait(name).trait_type, traits.Any), name
    assert type(pickle.loads(pickle.dumps(stage()))) is stage


@given(st.permutations(range(3)), st.sampled_from([(), (2,)]))
def test_images_come_back_as_they_went_and_lie_rightly_for_other_tools(tmp_path_factory, order, channels):
    data = np.random.default_rng(0).random((*GRID.shape, *channels), np.float32)
    in_memory = np.ascontiguousarray(data.transpose(*order, *range(3, data.ndim)))
    image = Volume(in_memory.transpose(*np.argsort(order), *range(3, data.ndim)), MOVE @ GRID.affine)
    path = Image("").write(image, str(tmp_path_factory.mktemp("image") / "image"))
    theirs = nib.as_closest_canonical(nib.load(path))
    for found in (Image("").read(path), Volume(theirs.get_fdata(), theirs.affine)):
        np.testing.assert_array_equal(found.data, data)
        assert found.grid.matches(image.grid)


def test_ants_resamples_a_scan_to_where_the_transforms_name_says():
    write_affine(MOVE, Path("to_target.mat"))
    np.testing.assert_allclose(read_affine(Path("to_target.mat")), MOVE, atol=1e-9)
    moved = BLOB.with_data(ants.apply_transforms(to_ants(BLOB), to_ants(BLOB), ["to_target.mat"]).numpy() > 0.5)
    np.testing.assert_allclose(moved.points().mean(0), BLOB.moved(MOVE).points().mean(0), atol=0.3)


def test_a_warp_comes_back_from_its_itk_files():
    fields = np.random.default_rng(0).normal(size=(2, *GRID.shape, 3)).astype(np.float32)
    warp = Warp(MOVE, *(Volume(field, GRID.affine) for field in fields))
    again = Transforms("").read(Transforms("").write(warp, "warp"))
    for direction in (Warp.to_moving, Warp.to_fixed):
        np.testing.assert_allclose(direction(again, BLOB.points()), direction(warp, BLOB.points()), atol=1e-3)


def test_a_stage_takes_other_programs_files_in_any_axis_order():
    turned = nib.Nifti1Image(BLOB.data * 0.9, GRID.affine).as_reoriented([[2, -1], [0, 1], [1, -1]])
    turned.to_filename("coronal.nii.gz")
    views = {"axial": BLOB.save("axial.nii"), "sagittal": ball(GRID, [10, -20, 0], 8).save("sagittal.nii")}
    voted = Source.open(interfaces.Vote(coronal="coronal.nii.gz", **views).run().outputs.voted).read()
    np.testing.assert_array_equal(voted.data > 0.5, BLOB.data)


def test_a_users_error_outlives_its_node(tmp_path):
    (tmp_path / "notes.nii").write_text("not a scan")
    node = Node(interfaces.Normalise(t1w="notes.nii"), "normalise", base_dir=tmp_path)
    with pytest.raises(RuntimeError, match="cannot be read as an image"):
        node.run()
    assert isinstance(node.result.runtime.error, BadDataError)


@pytest.mark.parametrize(("status", "saved"), [(qc.WARN, 2), (qc.FAIL, 0), (qc.NO_CAVITY, 0)])
def test_anatomy_is_exported_only_with_a_usable_result(status, saved):
    given = {"made": BLOB.save("made.nii"), "like": "made.nii", "place": "sub-a/x.nii.gz", "metadata": {}}
    given["result"] = Result("").write(qc.SessionResult(status, "networks"), "result")
    assert [len(Export(output=output, **given).run().outputs.files) for output in ("nodes", "cavity")] == [saved, 2]
