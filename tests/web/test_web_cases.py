"""The app's own cases on disk: one that release 70ae1fb stored, damage to it, and changes to it."""

import io
import json
import shutil
import zipfile

import numpy as np
import pytest
from conftest import MASK, TABLE, anat, job, voxels
from scanner_files import leaks
from web_app import own_app, released

from resectionprep.bids.ratings import read_reviews
from resectionprep.imaging.volume import Volume
from resectionprep.remnants.table import read_table
from resectionprep.web.study import key_of

URL = f"/token/cases/{key_of('P7')}/"


@pytest.fixture
def old(tmp_path):
    """The folder of a corrected and rated case, in format 1."""
    return next(released(tmp_path).glob("cases/cases/*"))


@pytest.fixture
def client(old):
    with own_app(old.parents[1]) as app:
        yield app.test_client()


@pytest.fixture
def store(client):
    return client.application.extensions["site"].store


def change(client, files=(), **form):
    url = client.post("/token/uploads", data={"case": key_of("P7"), "keep": ["postop", "preop"]} | form).json["url"]
    for role, path in dict(files).items():
        client.put(f"{url}{role}?name={path.name}", data=path.read_bytes())
    return client.post(f"{url}start").json


def test_a_case_of_the_first_release_opens_whole(old):
    stored = {name: anat(old / name, "P7", "postop", MASK).read_bytes() for name in ("original", "corrected")}
    table, pdf = (
        anat(old / "corrected", "P7", "postop", TABLE).read_bytes(),
        (old / "corrected/sub-P7.pdf").read_bytes(),
    )
    for _ in range(2):
        with own_app(root := old.parents[1]) as app:
            client = app.test_client()
            ((row),) = client.get("/token/cases").json["rows"]
            assert (row["name"], row["marks"][0], "corrected" in row["marks"]) == ("P 7", "minor errors", True)
            result = client.get(f"{URL}result").json
            assert [(one["rating"], one["comment"], one["mask"]) for one in result["reviews"]] == [
                ("minor errors", "The roof was too high.", result["mask"])
            ]
            assert "Right hippocampus" in result["parts"]["tables"]
            assert "Before you share" in result["parts"]["notes"]
            downloads = [client.get(f"{URL}download/{what}").data for what in ("original", "mask", "tsv", "pdf")]
            assert downloads == [*stored.values(), table, pdf]
            for name in ("postop", "preop", "regions"):
                assert len(set(client.post(f"{URL}volumes/{name}", json=result["frame"]).data)) > 50
    assert job(root / "scans", root / "results", level="group") == 0
    assert read_table(root / "results/group_seg-DKT_desc-patients_volumes.tsv")["rating"].tolist() == ["minor errors"]


def test_going_back_gives_the_first_releases_own_results(client, store):
    corrected = client.get(f"{URL}result").json["mask"]
    first = client.get(f"{URL}download/original").data
    assert client.delete(f"{URL}corrections?mask=another").status_code == 409
    assert client.delete(f"{URL}corrections?mask={corrected}").status_code == 200
    assert client.get(f"{URL}download/mask").data == first
    assert client.get("/token/cases").json["rows"][0]["marks"][0] == "unchecked"
    assert len(list(store.study.out_dir.glob("review/earlier/*/sub-P7/*/anat/*"))) == 2


def test_a_waiting_correction_and_both_ratings_are_migrated(old):
    draft = Volume.load(anat(old / "corrected", "P7", "postop", MASK))
    draft.data[tuple(np.argwhere(draft.data)[0])] = 0
    draft.save(old / "corrected_mask.nii.gz")
    (old / "ratings.json").write_text(json.dumps({"a" * 64: "unusable", "b" * 64: "good"}))
    (old / "case.json").write_text((old / "case.json").read_text().replace('"done"', '"running"'))
    with own_app(old.parents[1]) as app:
        site, result = app.extensions["site"], app.test_client().get(f"{URL}result").json
        assert (site.jobs.queue, result["outdated"]) == (["P7"], True)
        np.testing.assert_array_equal(voxels(anat(site.study.out_dir / "review", "P7", "postop", MASK)), draft.data)
        said = {one["mask"]: one["rating"] or one["comment"] for one in result["reviews"]}
        assert said == {"a" * 64: "unusable", "b" * 64: "good", result["mask"]: "The roof was too high."}


def test_a_damaged_case_waits_for_its_record_and_opens_without_its_scans(old, tmp_path, caplog):
    (old / "case.json").rename(tmp_path / "away")
    shutil.rmtree(old / "inputs")
    with own_app(old.parents[1]):
        assert f"{old} cannot be opened" in caplog.text
    (tmp_path / "away").rename(old / "case.json")
    with own_app(old.parents[1]) as app:
        assert app.test_client().get(f"{URL}result").json["reviews"][0]["rating"] == "minor errors"


@pytest.mark.parametrize("damaged", ["logs/sub-P7.json", "sub-P7/ses-postop/anat/*postop_label-resection_mask.json"])
def test_damaged_results_are_named_and_can_be_deleted(client, store, damaged):
    next(store.study.out_dir.glob(damaged)).write_text("")
    assert client.get("/token/cases").json["rows"][0]["marks"] == ["damaged"]
    state = client.get(f"{URL}state").json
    assert (state["revision"], "missing or" in state["parts"]["status"]) == (None, True)
    assert client.delete(URL).status_code == 200
    assert not list(store.root.rglob("*P7*"))
    assert not read_reviews(store.study.out_dir, "P7", "postop")


def test_a_new_name_takes_the_correction_and_the_rating_along(client, store):
    correction = anat(store.study.out_dir / "review", "P7", "postop", MASK).read_bytes()
    assert change(client, name="P-7") == {"key": key_of("P7")}
    assert client.get(f"{URL}result").json["name"] == "P-7"
    assert change(client, name="Study 12") == {"key": key_of("Study12")}
    assert anat(store.study.out_dir / "review", "Study12", "postop", MASK).read_bytes() == correction
    assert read_reviews(store.study.out_dir, "Study12", "postop")[0].rating == "minor errors"
    assert not list(store.root.rglob("*P7*"))
    assert (client.get(f"{URL}state").status_code, store.study.labels()) == (404, ["Study12"])


@pytest.mark.parametrize("role", ["postop", "preop"])
def test_a_correction_stays_only_with_its_own_scan(client, store, tmp_path, role):
    correction = anat(store.study.out_dir / "review", "P7", "postop", MASK)
    kept, scan = correction.read_bytes(), Volume.load(store.file("P7", role))
    change(client, {role: scan.with_data(scan.data[::-1]).save(tmp_path / "other.nii")})
    np.testing.assert_array_equal(voxels(store.file("P7", role)), scan.data[::-1])
    assert len(list(store.file("P7", role).parent.iterdir())) == 1
    assert correction.exists() == (role == "preop")
    assert kept in [path.read_bytes() for path in store.study.out_dir.glob("review/**/*.nii.gz")]
    assert not store.study.sessions("P7")


def test_swapping_exchanges_the_scans(client, store):
    before = [store.file("P7", role).read_bytes() for role in ("postop", "preop")]
    assert client.post(f"{URL}swap").status_code == 200
    assert [store.file("P7", role).read_bytes() for role in ("preop", "postop")] == before
    assert not anat(store.study.out_dir / "review", "P7", "postop", MASK).exists()


def test_downloads_follow_the_rating_and_hold_no_scan(client, store, tmp_path):
    result = client.get(f"{URL}result").json
    zipfile.ZipFile(io.BytesIO(client.get(f"{URL}zip").data)).extractall(tmp_path / "shared")
    assert anat(tmp_path / "shared/review", "P7", "postop", MASK).exists()
    assert not [*(tmp_path / "shared").rglob("*T1w*"), *leaks(tmp_path / "shared", store.root)]
    client.put(f"{URL}review", data={"mask": result["mask"], "rating": "unusable", "reviewer": "B"})
    assert client.get(f"{URL}download/tsv").status_code == 409
    assert client.get(f"{URL}result").json["outdated"]
    shutil.rmtree(store.study.bids_dir / "sub-P7/ses-postop")
    assert "is not in" in client.get(f"{URL}result").json["trouble"]
