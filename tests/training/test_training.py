import shutil
from functools import partial

import numpy as np
import pytest
from conftest import put

from resectionprep.data import DATA
from resectionprep.networks.folder import Network
from resectionprep.networks.inference import logits
from resectionprep.networks.unet import UNet
from resectionprep.parcellation.encoding import STRUCTURES
from resectionprep.training import cavity
from resectionprep.training.__main__ import STAGES, main
from resectionprep.training.fitting import Schedule, Validation, fit
from resectionprep.training.protocols import protocol


def test_protocols_say_no_more_than_they_know():
    def allowed(name, label):
        return STRUCTURES[protocol(name).structures[label]].tolist(), protocol(name).side[label]

    assert allowed("dkt", 2006) == ([1006], 1)
    assert allowed("muse", 48) == ([17], -1)
    assert allowed("dk", 1001) == ([1008, 1015, 1030], -1)
    assert len(allowed("aseg", 42)[0]) == 31
    assert allowed("cerebra", 0) == ([], 0)


@pytest.mark.slow
def test_a_killed_fit_goes_on_from_its_checkpoint_and_learns(tmp_path):
    drawn = []

    def batches(limit, rng):
        while len(drawn) < limit:
            drawn.append(rng.random((4, 8, 8, 1), np.float32))
            yield drawn[-1], (drawn[-1] > 0.5).astype(np.float32)
        raise KeyboardInterrupt

    train = partial(fit, "toy", UNet(2, 1, 1, (8, 8), 8), cavity.loss, schedule=Schedule(200, 0.01), folder=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        train(partial(batches, 130))
    train(partial(batches, 999))
    assert len(drawn) == 230
    assert np.mean((logits(Network.open(tmp_path, "toy"), drawn[0]) > 0) == (drawn[0] > 0.5)) > 0.9
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.json", "toy.npz"]


@pytest.mark.slow
def test_the_best_epoch_is_kept_across_a_kill(tmp_path):
    scores, weights = iter([0.2, 0.9, None, 0.5, 0.4]), []

    def score(model):
        weights.append(model.get_weights()[0])
        if (value := next(scores)) is None:
            raise KeyboardInterrupt
        return value

    def batches(rng):
        while True:
            yield (images := rng.random((4, 8, 8, 1), np.float32)), (images > 0.5).astype(np.float32)

    train = partial(fit, "toy", UNet(2, 1, 1, (8, 8), 8), cavity.loss, batches, Schedule(200, 0.01), tmp_path)
    with pytest.raises(KeyboardInterrupt):
        train(validation=Validation(50, score))
    train(validation=Validation(50, score))
    network = Network.open(tmp_path, "toy")
    assert (network.training[0]["validation_dice"], network.training[0]["kept_epoch"]) == ([0.2, 0.9, 0.5, 0.4], 2)
    np.testing.assert_array_equal(network.build().get_weights()[0], weights[1].astype(np.float16))


def test_the_recipe_runs_on_a_few_scans(data, tmp_path):
    """Every stage for a step or two. Labelling needs a parcellator that works, so the shipped one stands in."""
    few = tmp_path / "data"
    few.mkdir()
    for kind in data.glob("train/*_*mm"):
        put(few / "train" / kind.name, kind)
    put(few / "train/templates", data / "train/templates")
    for scan in data.glob("train/clinic/btp02*"):
        put(few / "train/clinic" / scan.name, scan)
    header, *rows = (data / "scans.tsv").read_text().splitlines()
    names = ("piop01", "ixi013", "seekla02", "mni2009casym", "ds00242209")
    (few / "scans.tsv").write_text("\n".join([header, *(row for row in rows if any(name in row for name in names))]))
    words = [str(few), str(tmp_path / "work"), str(tmp_path / "out"), "--start", str(DATA)]
    words += ["--length", "0.0001", "--stages"]
    main([*words, *STAGES[:2]])
    shutil.copytree(DATA / "parcellator", tmp_path / "work/first", dirs_exist_ok=True)
    main([*words, *STAGES[2:]])
    assert "ds00242209" not in (tmp_path / "work/corpus/people.tsv").read_text()
    shipped = {path.relative_to(DATA) for path in DATA.glob("*/*") if "pycache" not in str(path)}
    assert {path.relative_to(tmp_path / "out") for path in tmp_path.glob("out/*/*")} == shipped
