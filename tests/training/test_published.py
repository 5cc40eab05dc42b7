"""Importing DeepResection's networks. Its real files may not be passed on, so these are made in their layout."""

import shutil

import h5py
import keras
import numpy as np
import pytest
from conftest import anat, ball, dataset, job, voxels

from resectionprep.cavity import published
from resectionprep.cavity.networks import open_model
from resectionprep.cli.train import main
from resectionprep.imaging.template import HEAD, shipped_template
from resectionprep.networks.efficientnet import EfficientUNet
from resectionprep.networks.inference import logits

GAIN, OFFSET = np.float32([1.3, -0.7, 0.4]), np.float32([0.2, 0.5, -0.3])


def save_as_keras_2(model, path):
    encoder = model.get_layer("encoder")
    names = [f"decoder_stage{n}{half}_{part}" for n in range(5) for half in "ab" for part in ("conv", "bn")]
    decoder = [layer for layer in model.layers if layer.weights and layer is not encoder]
    layers = {layer.name: layer for layer in encoder.layers if not layer.name.startswith("normalization")}
    with h5py.File(path, "w") as file:
        file["conv2d_1/conv2d_1/kernel:0"], file["conv2d_1/conv2d_1/bias:0"] = GAIN.reshape(1, 1, 1, 3), OFFSET
        for name, layer in (layers | dict(zip([*names, "final_conv"], decoder, strict=True))).items():
            for weight in layer.weights:
                file[f"model_1/{name}/{'depthwise_' * name.endswith('dwconv')}{weight.name}:0"] = weight.numpy()


@pytest.mark.slow
def test_the_imported_networks_give_the_same_logits_and_run_in_the_pipeline(tmp_path, monkeypatch):
    keras.utils.set_random_seed(0)
    model, rng = EfficientUNet().build(), np.random.default_rng(0)
    for weight in (weight for weight in model.weights if weight.name in ("gamma", "beta", "moving_mean")):
        weight.assign(weight + rng.normal(0.2, 0.2, weight.shape))
    save_as_keras_2(model, tmp_path / "model_axial.h5")
    words = ["--import-deepresection", str(tmp_path), str(tmp_path / "imported")]
    assert main(words) == 66
    (tmp_path / "model_sagittal.h5").write_text("<html>Sign in to download</html>")
    shutil.copy(tmp_path / "model_axial.h5", tmp_path / "model_coronal.h5")
    assert main(words) == 65
    shutil.copy(tmp_path / "model_axial.h5", tmp_path / "model_sagittal.h5")
    assert main(words) == 0

    slices = rng.random((2, 64, 64, 1), np.float32)
    theirs = keras.Model(model.layers[2].output, model.output)(255 * (slices * GAIN + OFFSET)).numpy()
    ours = logits(open_model(tmp_path / "imported")["coronal"], slices)
    assert theirs.std() > 0.01
    np.testing.assert_allclose(ours, theirs, atol=1e-3 * theirs.std())

    # Random weights outline nothing, so a threshold stands in for them: it finds the brightest thing in the head.
    monkeypatch.setattr(published, "logits", lambda _, batch, **__: batch - 0.9)
    head, bright = shipped_template().head, ball(HEAD, [-40, 0, -10], 14).data
    speck = ball(HEAD, [30, -50, 20], 5).data
    bids = dataset(tmp_path / "bids", a={"postop": head.with_data(np.where(bright | speck, 3, head.data))})
    assert job(bids, tmp_path / "out", "--segment-only", "--cavity-model", tmp_path / "imported") == 0
    found = voxels(anat(tmp_path / "out", "a", "postop", "label-resection_mask.nii.gz")) > 0
    assert found[bright].mean() > 0.85
    assert not found[~bright].any()


def test_the_networks_get_las_slices_of_256_pixels_in_8_bits(monkeypatch):
    seen = []
    monkeypatch.setattr(published, "logits", lambda _, batch, **__: seen.append(batch) or batch - 0.5)
    scan = shipped_template().head.with_data(np.zeros((32, 64, 4), np.float32))
    scan.data[24:, :16], scan.data[:4] = 700, 100  # Right and behind; and far left.
    mask = published.outline(scan, "axial", None)
    assert seen[0].shape == (4, 256, 256, 1)
    assert (seen[0][0, 10, 10, 0], seen[0][0, 250, 10, 0], seen[0][0, 10, 100, 0]) == (1, 36 / 255, 0)
    np.testing.assert_array_equal(mask.data, scan.data == 700)
