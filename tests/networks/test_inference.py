import subprocess
import sys

import numpy as np
import pytest

from resectionprep.data import DATA
from resectionprep.networks.folder import Network, save_network
from resectionprep.networks.inference import features, logits
from resectionprep.networks.unet import UNet


def assert_as_keras(network, batch):
    padding = [(0, 0), *((0, -n % network.architecture.multiple) for n in batch.shape[1:-1]), (0, 0)]
    wanted = np.asarray(network.build()(np.pad(batch, padding, "edge")))[tuple(map(slice, batch.shape[:-1]))]
    np.testing.assert_allclose(logits(network, batch), wanted, atol=1e-4 * np.abs(wanted).max())


@pytest.mark.parametrize("weights", sorted(DATA.glob("*/*.npz")), ids=lambda path: path.stem)
def test_shipped_networks_answer_as_in_keras(weights):
    shape = (network := Network.of(weights)).architecture
    sides = (2, *(21, 40, 30)[-shape.dimensions :], shape.inputs)
    assert_as_keras(network, np.random.default_rng(0).uniform(-1, 1, sides).astype(np.float32))


@pytest.mark.parametrize("seed", range(8))
def test_any_unet_answers_as_in_keras(seed, tmp_path, monkeypatch):
    monkeypatch.setenv("ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS", str(1 + seed % 3))
    rng = np.random.default_rng(seed)
    inputs, outputs, head_width, *widths = rng.integers(1, 9, 4 + seed // 2).tolist()
    shape = UNet(2 + seed % 2, inputs, outputs, tuple(widths), head_width)
    model = shape.build()
    model.set_weights([array + rng.normal(0, 0.05, array.shape) for array in model.get_weights()])
    save_network(tmp_path, "any", shape, model, [])
    sides = (rng.integers(1, 8), *rng.integers(1, 45, shape.dimensions), inputs)
    assert_as_keras(Network.open(tmp_path, "any"), rng.normal(size=sides).astype(np.float32))


def test_a_shipped_network_runs_without_tensorflow_or_telemetry():
    code = """
import sys
from resectionprep.cavity import clicks
clicks.warm_up()
print([name for name in sys.modules if name in ("tensorflow", "keras") or "telemetry" in name])
"""
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert (ended.stdout, ended.stderr) == ("[]\n", "")


def test_an_answer_is_not_overwritten_by_the_next():
    finder, rng = Network.of(DATA / "cavity/finder.npz"), np.random.default_rng(0)
    kept = (first := features(finder, rng.normal(size=(1, 32, 32, 32, 6)))).copy()
    assert not np.array_equal(features(finder, rng.normal(size=(1, 32, 32, 32, 6))), kept)
    np.testing.assert_array_equal(first, kept)
