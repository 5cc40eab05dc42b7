import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from resectionprep.cavity.networks import open_model
from resectionprep.data import DATA
from resectionprep.errors import BadDataError
from resectionprep.networks import folder as folders
from resectionprep.networks.folder import Network
from resectionprep.system.files import digest


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(DATA / "cavity", tmp_path / "model")


def edit(folder, **entries):
    manifest = json.loads((folder / "model.json").read_text())
    manifest["networks"]["outliner"] |= entries
    (folder / "model.json").write_text(json.dumps(manifest))


def build(folder):
    """With a checksum that fits, so that the content itself is judged."""
    edit(folder, sha256=digest(folder / "outliner.npz"))
    return Network.open(folder, "outliner").build()


def test_pickled_objects_are_never_loaded(folder, tmp_path):
    class Marker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    np.savez(folder / "outliner.npz", np.array([Marker()], object))
    with pytest.raises(BadDataError, match="plain weights"):
        build(folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "change", [lambda a: a[:-1], lambda a: a[::-1], lambda a: [a[0] * np.nan, *a[1:]], lambda a: [np.array(["x"])]]
)
def test_wrong_arrays_are_refused(folder, change):
    np.savez(folder / "outliner.npz", *change(list(np.load(DATA / "cavity/outliner.npz").values())))
    with pytest.raises(BadDataError, match="plain weights"):
        build(folder)


@pytest.mark.parametrize("change", [lambda b: b"", lambda b: b[:9000], lambda b: b[:200] + bytes(99) + b[299:]])
def test_broken_files_are_refused(folder, change):
    (folder / "outliner.npz").write_bytes(change((folder / "outliner.npz").read_bytes()))
    with pytest.raises(BadDataError, match="checksum"):
        open_model(folder)
    with pytest.raises(BadDataError, match="plain weights"):
        build(folder)


def test_oversized_weights_are_refused(folder, monkeypatch):
    monkeypatch.setattr(folders, "_MOST_BYTES", 1000)
    with pytest.raises(BadDataError, match="unpacks"):
        build(folder)


@pytest.mark.parametrize("change", [{"widths": [10**6]}, {"widths": "32"}, {"inputs": 3}, {"colour": 1}])
def test_a_wrong_architecture_is_refused(folder, change):
    edit(folder, unet=json.loads((folder / "model.json").read_text())["networks"]["outliner"]["unet"] | change)
    with pytest.raises(BadDataError):
        open_model(folder)


@pytest.mark.parametrize("text", ["", "[]", '{"format_version": 1}', '{"format_version": 1, "networks": {}}'])
def test_a_damaged_manifest_is_refused(folder, text):
    (folder / "model.json").write_text(text)
    with pytest.raises(BadDataError, match="damaged"):
        open_model(folder)
