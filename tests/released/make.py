"""Make 70ae1fb.tar.xz: derivatives, a model folder and an app's case, as that release really writes them.

    mkdir OLD && git archive 70ae1fb | tar -x -C OLD && PYTHONPATH=OLD python tests/released/make.py

The patient is that release's demo, at half the resolution. The transforms and work folders are left out for their size.
"""

import tarfile
import tempfile
import time
from pathlib import Path

import nibabel as nib
import numpy as np

from resectionprep.cli import run, train
from resectionprep.training.demo import write_demo
from resectionprep.web.app import create_app
from resectionprep.web.cases import Store
from resectionprep.web.jobs import Jobs


def corrected_and_rated_case(folder, scans):
    with Store.open(folder) as store:
        (jobs := Jobs(store, None, None, None)).start()
        client = create_app(jobs, "token").test_client()
        url = client.post("/token/cases", data={"name": "P 7"}).json["url"]
        for role, scan in scans.items():
            client.put(f"{url}files/{role}?name={role}.nii.gz", data=scan.read_bytes())

        def wait(response):
            assert response.status_code == 200, response.json
            while (state := client.get(f"{url}state").json)["busy"]:
                time.sleep(1)
            assert state["status"] == "done", state

        wait(client.post(f"{url}start"))
        mask = np.frombuffer(client.get(f"{url}mask").data, np.uint8).copy()
        mask[np.flatnonzero(mask)[-40:]] = 0
        wait(client.put(f"{url}mask", data=mask.tobytes()))
        wait(client.put(f"{url}review", data={"rating": "minor errors", "comment": "The roof was too high."}))


with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
    root = Path(scratch)
    write_demo(bids := root / "bids")
    for path in bids.rglob("*.nii.gz"):
        nib.load(path).slicer[::2, ::2, ::2].to_filename(path)
    corrected_and_rated_case(
        root / "cases", {role: next(bids.glob(f"*/ses-{role}/anat/*")) for role in ("preop", "postop")}
    )
    for level in ("participant", "group"):
        assert run.main([str(bids), str(root / "out"), level]) == 0
    short = ["--fine-tune", "--epochs", "1", "--steps-per-epoch", "1", "--learning-rate", "1e-6"]
    assert train.main([str(bids), str(root / "model"), "--masks", str(bids / "derivatives/truth"), *short]) == 0
    with tarfile.open(Path(__file__).with_name("70ae1fb.tar.xz"), "w:xz") as archive:
        archive.add(root, ".", filter=lambda item: None if item.name.endswith((".h5", "/work")) else item)
