import json
import shutil

import keras
import numpy as np
import pandas as pd
import pytest
from conftest import MASK, anat, put
from filelock import FileLock
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from resectionprep.cavity import encoding, networks
from resectionprep.cli import evaluate
from resectionprep.cli.train import build_parser, main
from resectionprep.data import DATA
from resectionprep.errors import BadDataError, MissingInputError
from resectionprep.imaging.template import FINE, HEAD
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.networks.efficientnet import imagenet_weights
from resectionprep.networks.folder import amend_manifest
from resectionprep.networks.inference import logits
from resectionprep.training.cavity import Example
from resectionprep.training.centre import compact, comparison, paper
from resectionprep.training.centre.cases import Case
from resectionprep.training.centre.method import Method
from resectionprep.training.centre.sessions import final_split, fold_splits
from resectionprep.training.demo import demo_head
from resectionprep.training.simulation.dataset import start_dataset, write_patient
from resectionprep.training.simulation.operations import plan
from resectionprep.training.simulation.patient import simulate
from resectionprep.training.simulation.scanner import Scanner
from resectionprep.workflows.cavity import init_cavity_wf

SHORT = ("--epochs", 1, "--steps-per-epoch", 2)


@pytest.fixture(scope="module")
def bids(tmp_path_factory):
    """Two temporal lobectomies. Only `ann` has a pre-op scan."""
    root, head = tmp_path_factory.mktemp("centre") / "bids", demo_head()
    start_dataset(root, "A centre")
    for seed, label in enumerate(("ann", "bob"), 2):
        rng, scanners = np.random.default_rng(seed), (Scanner(noise=0.015),) * 2
        sites, grid = plan(head, "temporal_lobectomy", rng), Grid.around(HEAD.corners(), 1.8)
        patient = simulate(head, sites, grid, rng, varied=False, filling="fluid", scanners=scanners)
        write_patient(root, label, patient, np.diag([0.92, 0.92, 0.87, 1]), rng, (1.6,) * 3, (1.5,) * 3)
    shutil.rmtree(root / "sub-bob/ses-preop")
    return root


def train(bids, model, *options, masks=None):
    return main([*map(str, (bids, model, "--masks", masks or bids / "derivatives/truth", "--nprocs", 1, *options))])


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_fine_tuning_survives_a_kill_and_is_cross_validated(bids, tmp_path, monkeypatch, caplog):
    model, scores, fitted, fit, inputs = tmp_path / "model", tmp_path / "scores", [], compact.fit, stamps(bids)
    tuning = ("--fine-tune", "--simulated", 0.1, *SHORT)
    options = (*tuning, "--cross-validate", "--folds", 2, "--scores-dir", scores)

    def killed_once(name, *rest):
        fitted.append(name)
        if len(fitted) == 10:
            raise KeyboardInterrupt
        fit(name, *rest)

    monkeypatch.setattr(compact, "fit", killed_once)
    assert train(bids, model, *options) == 130
    with pytest.raises(MissingInputError, match="not finished"):
        networks.open_model(model)
    assert train(bids, model, *options, "--epochs", 2) == 64
    assert "an unfinished training that differs in: epochs" in caplog.text
    with FileLock(model / "unfinished/lock"):
        assert train(bids, model, *options) == 64
    assert train(bids, model, *options) == 0
    assert fitted[8:] == ["finder", "sagittal", "sagittal", "coronal", "axial"]
    assert caplog.text.count("Preparing sub-") == 2
    assert stamps(bids) == inputs

    assert {path.name for path in model.iterdir()} == {
        "model.json",
        *(f"{n}.npz" for n in (*compact.NETWORKS, "kept_finder1")),
    }
    text = (model / "model.json").read_text()
    assert not any(private in text for private in ("ann", "bob", str(tmp_path), str(DATA)))
    tuned, start = networks.open_model(model), networks.open_model(DATA / "cavity")
    for kept, first in zip(tuned.pop("kept_finder1").arrays(), start["finder"].arrays(), strict=True):
        np.testing.assert_array_equal(kept, first)
    for name, network in tuned.items():
        shipped = start[name]
        assert network.sha256 != shipped.sha256
        assert network.training[:-1] == shipped.training

    compared = pd.DataFrame(json.loads(text)["comparison"])
    assert len(compared) == 3 and compared[["before", "tuned"]].min(axis=None) > 0.6
    assert "your held-out scans" in caplog.text

    table = pd.read_csv(scores / "table2.tsv", sep="\t")
    assert table[["fold", "n"]].values.tolist() == [["1", 1], ["2", 1], ["All CV", 2]]
    assert table["dice_median"].min() > 0.8
    results = scores / "cross-validation/resectionprep"
    assert evaluate.main([str(bids / "derivatives/truth"), str(tmp_path / "again"), "--results", str(results)]) == 0
    assert pd.read_csv(tmp_path / "again/summary.tsv", sep="\t")["dice_mean"][0] == table["dice_mean"][2]

    # The model that was trained on bob alone has never seen a pre-op scan, and must not be swayed by one.
    splits = pd.read_csv(scores / "splits.tsv", sep="\t").query("role == 'test'").set_index("participant_id")["model"]
    after, before = np.random.default_rng(0).random((2, 16, 16, 16), np.float32)
    for tested, blind in (("sub-ann", True), ("sub-bob", False)):
        fold = networks.open_model(scores / "models" / splits[tested])
        for name, encode in (
            ("finder", lambda preop: encoding.finder_input(after, preop, after)[None]),
            ("axial", lambda preop: encoding.outliner_input(after, preop, after, "axial", np.array([8]))),
        ):
            assert np.array_equal(*(logits(fold[name], encode(preop)) for preop in (before, None))) == blind

    finished = stamps(model)
    assert train(bids, model, *tuning) == 0
    assert train(bids, model, *tuning, "--participant-label", "bob") == 64
    assert "a finished training that differs in: training_scans, data" in caplog.text
    assert stamps(model) == finished


@pytest.mark.slow
def test_every_bad_mask_is_named_before_training(bids, tmp_path, caplog):
    root, masks = shutil.copytree(bids, tmp_path / "bids"), tmp_path / "masks"
    true = Volume.load(anat(bids / "derivatives/truth", "bob", "postop", MASK))
    bad = {
        "mirrored": (true.with_data(true.data[::-1]), "misses what looks like a cavity"),
        "shifted": (true.moved(np.eye(4) + 90 * np.eye(4, k=3)), "does not lie in its scan's brain"),
        "ann": (Volume.load(anat(bids / "derivatives/truth", "ann", "postop", f"space-preop_{MASK}")), "pre-op scan"),
        "stranger": (true, "has no subject"),
    }
    for label, (mask, _) in bad.items():
        put(anat(masks, label, "postop", MASK), mask)
    for label in ("mirrored", "shifted"):
        put(anat(root, label, "postop", "T1w.nii.gz"), anat(bids, "bob", "postop", "T1w.nii.gz"))
    put(anat(masks, "bob", "later", MASK), true)
    assert train(root, tmp_path / "model", masks=masks) == 65
    faults = dict(line.strip().split(": ", 1) for line in caplog.records[-1].getMessage().splitlines()[1:])
    assert "no post-op scan" in faults.pop("sub-bob")
    assert all(cause in faults.pop(f"sub-{label}") for label, (_, cause) in bad.items())
    assert not faults
    options = ("--participant-label", "mirrored", "--trust-masks", "--check-only")
    assert train(root, tmp_path / "model", *options, masks=masks) == 0
    assert not list((tmp_path / "model").rglob("*.npz"))


@pytest.mark.parametrize(
    "options",
    [
        "--architecture efficientnet",
        "--architecture efficientnet --fine-tune",
        "--imagenet none",
        "--batch-size 4",
        "--cross-validate",
        "--cross-validate --scores-dir scores",
        "--held-out nobody --scores-dir scores",
        "--held-out ann bob --scores-dir scores",
        "--held-out ann --scores-dir model/scores",
    ],
)
def test_options_that_cannot_work_are_refused_at_once(bids, tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    assert train(bids, "model", *options.split()) == 64
    assert not any(tmp_path.iterdir())


def test_other_peoples_folders_are_left_alone(bids, tmp_path):
    shutil.copytree(DATA / "cavity", tmp_path / "model")
    put(tmp_path / "thesis/unfinished/chapter.txt", DATA / "regions.tsv")
    before = stamps(tmp_path)
    for folder in (tmp_path / "model", tmp_path / "thesis", bids / "model"):
        assert train(bids, folder, "--fine-tune") == 64
    assert stamps(tmp_path) == before
    assert not (bids / "model").exists()


@given(st.integers(5, 60), st.integers(1, 99))
def test_five_folds_are_split_three_to_one_to_one(count, seed):
    labels = [f"{number:02}" for number in range(count)]
    splits = fold_splits(labels, 5, True, seed)
    assert sorted(label for split in splits for label in split.test) == labels
    for split in (*splits, final_split(labels, labels[:2], True, seed)):
        assert sorted((*split.train, *split.validation, *split.test)) == labels
    assert all(abs(len(part) - count / 5) < 1 for split in splits for part in (split.validation, split.test))


@pytest.fixture
def block(tmp_path):
    """A case whose scan is bright exactly in its off-centre cavity."""
    mask = Volume(np.zeros(FINE.shape, np.float32), FINE.affine)
    mask.data[30:50, 100:130, 40:55] = 1
    (case := Case(tmp_path / "block")).save(Example(mask.with_data(mask.data * 1.5), None, mask))
    return case


def test_the_papers_augmentation_and_epochs(block):
    rng = np.random.default_rng(0)
    moves = np.array([paper.draw_move(rng) for _ in range(500)])
    assert len({tuple(np.sign(np.diag(move))) for move in moves}) == 4
    assert 9.5 < np.degrees(np.arcsin(np.abs(moves[:, 0, 1]))).max() <= 10
    middles = np.linalg.solve(moves[:, :, :2], 127.5 - moves[:, :, 2:])
    assert 25 < np.abs(middles - 127.5).max() <= 25.6
    source = paper.batches([block], "axial", 11, 16, rng)
    images, masks = map(np.concatenate, zip(*(next(source) for _ in range(11)), strict=True))
    assert images.shape == (176, 256, 256, 1)
    assert masks.any((1, 2, 3)).sum() == 15
    np.testing.assert_allclose(images, masks, atol=1e-3)
    assert next(paper.batches([block], "axial", 1, 16, rng))[1].any((1, 2, 3)).sum() >= 8


@pytest.mark.parametrize("view", encoding.VIEWS)
def test_the_pipeline_cuts_the_slices_that_training_saw(block, view, monkeypatch):
    (stack,) = stacks = networks.all_slices(block.volume("postop"))[view]
    slices = np.moveaxis(stack.data, encoding.VIEWS[view], 0)
    np.testing.assert_allclose(slices, paper.slices(block, view, np.arange(len(slices)))[0], atol=1e-3)
    monkeypatch.setattr(networks, "logits", lambda _, batch: batch.astype(np.float32) - 0.5)
    np.testing.assert_array_equal(networks.outline(stacks, view, None).data > 0.5, block.array("cavity") > 0.5)


@pytest.mark.slow
def test_the_papers_recipe_starts_from_a_weights_file(bids, tmp_path):
    """The file is a stand-in with random weights, in the format of Keras's efficientnetb1_notop.h5."""
    import h5py
    from keras.src.legacy.saving.legacy_h5_format import save_weights_to_hdf5_group

    donor, weights, model = keras.applications.EfficientNetB1(False, None), tmp_path / "notop.h5", tmp_path / "model"
    with h5py.File(weights, "w") as file:
        save_weights_to_hdf5_group(file, donor)
    options = ("--architecture", "efficientnet", "--imagenet", weights, "--participant-label", "bob", "--batch-size", 1)
    assert train(bids, model, *options, *SHORT, "--export-png", tmp_path / "png") == 0

    trained = networks.open_model(model)
    assert "find" not in init_cavity_wf(model).list_node_names()
    encoder = trained["axial"].build().get_layer("encoder")
    for name in ("stem_conv", "block4b_se_reduce", "top_conv"):
        change = np.abs(encoder.get_layer(name).kernel - donor.get_layer(name).kernel)
        assert 0 < np.max(change) < 3e-4  # Two steps of Adam at 1e-4.
    np.testing.assert_allclose(np.ravel(encoder.layers[2].variance), [0.229, 0.224, 0.225])
    assert json.loads((model / "model.json").read_text())["settings"]["learning_rate"] == 1e-4

    masks = sorted((tmp_path / "png/coronal/masks").iterdir())
    mask = max(masks, key=lambda path: np.sum(Image.open(path)))
    inside, image = (np.asarray(Image.open(mask.parents[1] / kind / mask.name)) for kind in ("masks", "images"))
    assert (len(masks), image.shape) == (192, (256, 256))
    assert image[inside > 0].mean() < 0.4 * image.max()


def test_a_wrong_weights_file_is_named(tmp_path):
    with pytest.raises(BadDataError, match=r"nothing\.h5"):
        imagenet_weights(tmp_path / "nothing.h5")


def test_defaults_are_the_papers(tmp_path):
    from resectionprep.cli.train import _method

    words = ["bids", "model", "--masks", "masks", "--architecture", "efficientnet", "--imagenet", "download"]
    assert _method(build_parser().parse_args(words)) == Method("efficientnet", 50, 1e-4, None, "download", None, 16)


@pytest.mark.parametrize(("tuned", "warned"), [(0.895, False), (0.7, True)])
def test_a_tuned_model_that_is_worse_is_called_so(tmp_path, caplog, tuned, warned):
    amend_manifest(tmp_path, comparison=[{"cases": comparison.YOURS, "before": 0.9, "tuned": tuned}])
    comparison.announce([tmp_path])
    assert ("WORSE than the one it started from on your held-out scans" in caplog.text) == warned
