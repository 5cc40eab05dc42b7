import json
import os
import re
import shutil
import socket
import subprocess
import sys
from functools import cache
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from filelock import FileLock
from hypothesis import settings

from resectionprep.cli.run import main
from resectionprep.imaging.volume import Volume
from resectionprep.system.resources import limit_threads

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")

MASK, TABLE = "label-resection_mask.nii.gz", "seg-DKT_desc-remnant_volumes.tsv"
DOCS = Path(__file__).resolve().parents[1] / "docs"

# Test workers share the cores. And on one core, a cohort runs in the test's own process, where it can be watched.
limit_threads(1)
os.environ["SLURM_CPUS_PER_TASK"] = "1"


def pytest_collection_modifyitems(items):
    """Tests that need the processed demo or the public scans are slow."""
    for item in items:
        if {"demo", "data"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """Nothing in a test's process looks up a host but the loopback one, and trying to fails the test."""
    refused, look_up = [], socket.getaddrinfo

    def guarded(host, *rest, **options):
        if host != "127.0.0.1":
            refused.append(host)
            raise OSError(f"A test tried to reach {host}")
        return look_up(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    yield
    assert not refused


@pytest.fixture(scope="session")
def data():
    """The public scans, which are no part of the project."""
    folder = Path(os.environ.get("RESECTIONPREP_DATA", Path(__file__).resolve().parents[2] / "shared/data"))
    if not (folder / "scans.tsv").exists():
        pytest.skip(f"needs the public scans in {folder}; set RESECTIONPREP_DATA")
    return folder


def command(name, *words):
    return [str(Path(sys.executable).with_name(name)), *map(str, words)]


def run(name, *words, inside=(), **options):
    """Run an installed command in a process of its own, perhaps `inside` another."""
    return subprocess.run([*inside, *command(name, *words)], capture_output=True, text=True, check=False, **options)


@cache
def isolated():
    """The words that run a command with no network and as a user who is not root; none where Linux refuses that."""
    words = ["unshare", "--net", "--map-user=1000", "--map-group=1000"]
    return words if shutil.which("unshare") and not subprocess.run([*words, "true"], check=False).returncode else []


def job(bids, out, *options, level="participant"):
    """Run the BIDS-App in this process, where the libraries are already loaded."""
    return main([str(bids), str(out), level, *map(str, options)])


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


def recipe(page, heading):
    """The first block of code under a heading of the manual."""
    return re.search(rf"# {heading}\n.*?```\w+\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The demo's folder after it has run `isolated`, away from the checkout and with a home that cannot be used."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root
    folder = root / "demo/sub-99/ses-x/dé mo"
    environment = {key: value for key, value in os.environ.items() if key != "TEMPLATEFLOW_HOME"}
    with FileLock(root / "demo.lock"):
        if not (folder / "out/sub-demo.html").exists():
            done = run(
                "resectionprep-demo", folder, inside=isolated(), cwd=root, env=environment | {"HOME": os.devnull}
            )
            assert done.returncode == 0, done.stderr
            assert done.stdout.strip() == f"Report: {folder}/out/sub-demo.html"
    return folder


def scans(demo):
    return {session: anat(demo / "bids", "demo", session, "T1w.nii.gz") for session in ("preop", "postop")}


def truth(demo, ending=MASK):
    return anat(demo / "bids/derivatives/truth", "demo", "postop", ending)


def anat(root, subject, session, ending):
    return root / f"sub-{subject}/ses-{session}/anat/sub-{subject}_ses-{session}_{ending}"


def voxels(path):
    return np.asanyarray(nib.load(path).dataobj)


def facts(root, subject, session="postop"):
    return json.loads(anat(root, subject, session, "label-resection_mask.json").read_text())


def put(path, content):
    """Place a Volume, or a link to a file, in a data set."""
    path.parent.mkdir(parents=True, exist_ok=True)
    content.save(path) if isinstance(content, Volume) else path.symlink_to(content)
    return path


def dataset(root, **subjects):
    """A BIDS data set from subject={session: scan}."""
    root.mkdir(parents=True, exist_ok=True)
    (root / "dataset_description.json").write_text('{"Name": "test", "BIDSVersion": "1.10.0"}')
    for subject, sessions in subjects.items():
        for session, scan in sessions.items():
            put(anat(root, subject, session, "T1w.nii.gz"), scan)
    return root


def ball(grid, centre, radius_mm):
    return Volume(np.linalg.norm(grid.points() - centre, axis=-1) <= radius_mm, grid.affine)
