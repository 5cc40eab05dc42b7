import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
from conftest import anat, program, voxels
from nibabel.affines import from_matvec

from resectionprep.bids import derivatives
from resectionprep.cli.run import main
from resectionprep.errors import BadDataError, MissingInputError
from resectionprep.imaging.conform import Source, conform
from resectionprep.imaging.intensity import normalise
from resectionprep.imaging.itk import to_ants
from resectionprep.imaging.resampling import downsample
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.parcellation import antspynet, encoding, freesurfer
from resectionprep.parcellation.regions import NODES, REGIONS
from resectionprep.training.simulation.fields import noise


def test_blocks_are_packed_and_unpacked_alike():
    grid = Grid((4, 6, 8), np.eye(4))
    image = np.random.default_rng(0).random(grid.shape, np.float32)
    output = np.repeat(encoding.encode(image, grid)[..., :8], len(encoding.TISSUES), axis=-1)
    np.testing.assert_allclose(encoding.tissue_logits(output)[..., 3], 2 * image - 1)


def test_bundled_parcellator_gives_every_region_its_side(demo):
    labels = Volume.load(anat(demo / "out", "demo", "preop", "seg-DKT_dseg.nii.gz"))
    for region in REGIONS:
        x = labels.with_data(labels.data == region.index).points()[:, 0]
        assert len(x), region.name
        if region.hemisphere != "n/a":
            assert np.mean((x > 0) == (region.hemisphere == "R")) > 0.9, region.name
    brain, grey = (
        Volume.load(anat(demo / "out", "demo", "preop", f"{name}.nii.gz")).data
        for name in ("desc-brain_mask", "label-GM_probseg")
    )
    assert brain[labels.data > 0].all()
    assert grey[labels.data > 1000].mean() > 0.8 > 0.2 > grey[labels.data == 2].mean()


def test_freesurfer_labels_must_belong_to_the_scan(data, tmp_path):
    own, other = (data / f"test/heads_1mm/ds002422{number}" for number in ("09", "10"))
    scan, path = normalise(conform(f"{own}_T1w.nii.gz")), f"{own}_dkt_dseg.nii.gz"
    labels = Source.open(path).read()
    np.testing.assert_array_equal(freesurfer.import_labels(path, scan, scan.grid).data == 17, labels.data == 17)
    shifted = labels.moved(from_matvec(np.eye(3), [0, 3, 0])).save(tmp_path / "shifted.nii")
    for wrong in (f"{other}_dkt_dseg.nii.gz", shifted):
        with pytest.raises(BadDataError, match="does not fit"):
            freesurfer.import_labels(wrong, scan, scan.grid)
    with pytest.raises(BadDataError, match="Desikan-Killiany labels"):
        freesurfer.import_labels(data / "train/brains_1mm/mnesample_dk_dseg.nii.gz", scan, scan.grid)


@pytest.mark.parametrize("thalamus", ["Thalamus", "Thalamus-Proper", "Thalamus-Proper*"])
def test_labelconvert_keeps_the_thalami_of_any_freesurfer(tmp_path, thalamus):
    derivatives.describe(tmp_path / "out", {})
    labels = np.array([10, 49, 17, 0, 0, 0, 0, 0], np.int16).reshape(2, 2, 2)
    Volume(labels, np.eye(4)).save(tmp_path / "labels.nii")
    names = f"0 Unknown\n10 Left-{thalamus}\n17 Left-Hippocampus\n49 Right-{thalamus}\n"
    (tmp_path / "theirs.txt").write_text(names)

    def converted(source, target):
        words = [program("labelconvert"), "-quiet", "-force", "labels.nii", source, target, "converted.nii"]
        subprocess.run(words, cwd=tmp_path, check=True)
        return voxels(tmp_path / "converted.nii").ravel()[:3].tolist()

    nodes = [node.index for node in NODES]
    assert converted("theirs.txt", "out/seg-DKTnodes_lut.txt") == [nodes.index(index) + 1 for index in (10, 49, 17)]
    assert converted("theirs.txt", "out/seg-DKTtissues_lut.txt")[:2] == [2, 2]
    assert converted("out/seg-DKT_lut.txt", "theirs.txt") == [10, 49, 17]


def test_missing_files_are_named_before_any_work(demo, tmp_path, caplog):
    (tmp_path / "dktInner.h5").write_text("weights")
    (tmp_path / "S_template3.nii.gz").touch()
    words = [str(demo / "bids"), str(tmp_path / "out"), "participant", "--parcellation"]
    assert main([*words, "antspynet", "--antspynet-dir", str(tmp_path)]) == 66
    assert "S_template3.nii.gz" in caplog.text
    assert "dktInner" not in caplog.text
    assert not (tmp_path / "out").exists()
    with pytest.raises(MissingInputError, match="sub-demo_ses-preop"):
        freesurfer.locate(tmp_path, "demo", "preop")


def test_parallel_jobs_download_each_file_once(tmp_path, monkeypatch):
    """ANTsPyNet's own fetching code, with its addresses turned to a server of this test's."""
    from keras.src.utils import file_utils

    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(self.path.encode())

    server, retrieve = HTTPServer(("127.0.0.1", 0), Handler), file_utils.urlretrieve
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(
        file_utils,
        "urlretrieve",
        lambda _, path, *rest: retrieve(f"http://127.0.0.1:{server.server_port}/{Path(path).name}", path, *rest),
    )
    jobs = [threading.Thread(target=antspynet.download, args=(tmp_path,)) for _ in range(3)]
    for action in (threading.Thread.start, threading.Thread.join):
        for job in jobs:
            action(job)
    server.shutdown()
    assert sorted(asked) == sorted(f"/{name}" for name in antspynet.FILES)
    assert all((tmp_path / name).read_text() == f"/{name}" for name in antspynet.FILES)


def antspynet_files(folder, scan):
    """Stand-ins for the published files. Each network gives one answer everywhere, set by its last bias."""
    import ants
    import h5py
    import keras
    from antspynet import create_unet_model_3d

    def save(model, name, answer):
        kernel, bias = (np.zeros_like(array) for array in model.get_weights()[-2:])
        bias[answer] = 9
        model.set_weights([*model.get_weights()[:-2], kernel, bias])
        with h5py.File(folder / name, "w") as file:
            keras.src.legacy.saving.legacy_h5_format.save_weights_to_hdf5_group(file, model)

    def grid(shape, spacing_mm):
        return Grid(
            shape,
            from_matvec(np.eye(3) * spacing_mm, scan.grid.corners().mean(0) - np.array(shape) * spacing_mm / 2),
        )

    shared = {"convolution_kernel_size": (3, 3, 3), "deconvolution_kernel_size": (2, 2, 2)}
    gated = shared | {"additional_options": "attentionGating"}
    save(
        create_unet_model_3d((32, 32, 32, 1), 1, number_of_filters=(16, 32, 64, 128), mode="sigmoid", **shared),
        "brainExtractionRobustT1.h5",
        0,
    )
    save(
        create_unet_model_3d((32, 32, 32, 3), 63, number_of_filters_at_base_layer=16, **gated),
        "dktOuterWithSpatialPriors.h5",
        1,
    )
    save(
        create_unet_model_3d((32, 32, 32, 1), 34, number_of_filters_at_base_layer=8, **gated),
        "dktInner.h5",
        2,
    )
    downsample(scan, grid((32, 32, 32), 1.5)).save(folder / "S_template3.nii.gz")
    template = downsample(scan, grid((172, 206, 160), 0.25))
    template.save(folder / "croppedMni152.nii.gz")
    prior = to_ants(downsample(scan, grid((8, 8, 8), 6)))
    ants.image_write(
        ants.list_to_ndimage(ants.make_image((8, 8, 8, 2)), [prior, prior]),
        str(folder / "priorDktLabels.nii.gz"),
    )


@pytest.mark.slow
def test_antspynets_own_code_runs_from_a_folder(tmp_path, monkeypatch):
    """The template is made from the scan and already lies on it, so ANTs is spared its minutes of searching."""
    import ants

    brief, register = (
        {"aff_iterations": (1,), "aff_shrink_factors": (8,), "aff_smoothing_sigmas": (0,)},
        ants.registration,
    )
    monkeypatch.setattr(ants, "registration", lambda fixed, moving, **_: register(fixed, moving, "Rigid", **brief))
    grid = Grid((40, 40, 40), from_matvec(np.eye(3) * 1.5, [10, -40, 5]))
    inside = np.linalg.norm(grid.points() - [40, -10, 35], axis=-1) < 22
    scan = Volume((1 + 0.2 * noise(grid, 8, np.random.default_rng(0))) * inside, grid.affine)
    antspynet_files(tmp_path, scan)
    labels = antspynet.parcellate(scan, grid, tmp_path)
    assert labels.grid.matches(grid)
    assert labels.data[20, 20, 20] == 8  # ANTsPyNet's 6, the left cerebellar cortex.
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(antspynet.FILES)
