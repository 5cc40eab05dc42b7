"""Cases on disk: those of the first release, damaged ones, and what is downloaded from them."""

import io
import json
import os
import shutil
import zipfile

import pytest
from web_app import finish_correction, stored_case

from resectionprep.system.files import read_sidecar, sidecar_of, write_json
from resectionprep.web import jobs as queue
from resectionprep.web.app import create_app
from resectionprep.web.cases import Store
from resectionprep.web.jobs import Jobs


@pytest.fixture
def jobs(tmp_path):
    with Store.open(tmp_path / "my cases") as store:
        yield Jobs(store, 1, None, None)


@pytest.fixture
def client(jobs):
    return create_app(jobs, "token").test_client()


@pytest.fixture
def case(jobs, demo):
    return stored_case(jobs.store, demo)


def correct(client, jobs, case):
    """Erase one more voxel."""
    url = f"/token/cases/{case.id}/mask"
    drawn = bytearray(client.get(url).data)
    drawn[drawn.index(1, len(drawn) // 2)] = 0
    assert client.put(url, data=bytes(drawn)).status_code == 200
    finish_correction(jobs, case.id)


@pytest.mark.parametrize("rated", ["original", "corrected"])
def test_a_review_of_the_first_release_keeps_its_mask(client, jobs, case, rated):
    url = f"/token/cases/{case.id}/"
    correct(client, jobs, case)
    write_json(case.review, {"Rating": "good", "RatedMask": rated, "Comment": "Old words"})
    assert "Old words" in client.get(url).text
    assert client.get(f"{url}result").json["review"]["rating"] == ("good" if rated == "corrected" else None)
    correct(client, jobs, case)
    assert client.get(f"{url}result").json["review"]["rating"] is None
    assert "rated" not in client.get("/token/cases").json["html"]
    client.delete(f"{url}corrections")
    assert client.get(f"{url}result").json["review"]["rating"] == ("good" if rated == "original" else None)
    assert json.loads(case.review.read_text())["Comment"] == "Old words"
    assert list(json.loads(case.ratings.read_text()).values()) == ["good"]


DAMAGE = {
    "empty record": lambda case: (case.folder / "case.json").write_text(""),
    "no record": lambda case: (case.folder / "case.json").unlink(),
    "record of something else": lambda case: (case.folder / "case.json").write_text("[]"),
    "record with a wrong type": lambda case: case.update(created="yesterday"),
    "results moved": lambda case: shutil.rmtree(case.original),
    "subject moved": lambda case: shutil.rmtree(case.original / "sub-demo"),
    "table moved": lambda case: case.output("volumes").unlink(),
    "empty sidecar": lambda case: sidecar_of(case.output("cavity")).write_text(""),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_case_harms_no_other(tmp_path, demo, kind):
    with Store.open(tmp_path) as store:
        broken, whole = stored_case(store, demo, "a"), stored_case(store, demo, "b")
        broken.review.write_text('{"Comment": "Kept"}')
    DAMAGE[kind](broken)
    with Store.open(tmp_path) as store:
        jobs = Jobs(store, 1, None, None)
        client = create_app(jobs, "token").test_client()
        listed = client.get("/token/cases").json["html"]
        assert (listed.count("pill damaged"), listed.count("pill done")) == (1, 1)
        assert not jobs.waiting()
        assert "This case is damaged" in client.get("/token/cases/a/").text
        assert b"Kept" in zipfile.ZipFile(io.BytesIO(client.get("/token/cases/a/download/all").data)).read(
            "review.json"
        )
        assert client.get("/token/cases/b/result").status_code == 200
        client.delete("/token/cases/b/")
        assert store.create("demo", {}).label == "demov2"
        assert client.delete("/token/cases/a/").status_code == 200
        assert not (broken.folder.exists() or whole.folder.exists())


def test_a_case_opens_without_its_pdf_and_keeps_a_damaged_review(client, case):
    url = f"/token/cases/{case.id}/"
    (case.original / "sub-demo.pdf").unlink()
    case.review.write_text('{"Comment": "Cut sh')
    assert "download/tsv" in client.get(f"{url}result").json["parts"]["downloads"]
    assert client.put(f"{url}comment", data={"comment": "New"}).json == {"saved": True, "comment": "New"}
    assert [path.read_text() for path in case.folder.glob("review.damaged*")] == ['{"Comment": "Cut sh']


def test_a_download_is_of_the_revision_that_the_page_shows(client, jobs, case):
    url = f"/token/cases/{case.id}/"
    assert "download/pdf?revision=1" in client.get(f"{url}result").json["parts"]["downloads"]
    correct(client, jobs, case)
    assert client.get(f"{url}download/pdf?revision=1").status_code == 409


def test_the_log_is_downloaded_without_names_or_folders(client, case):
    case.log.write_text(
        f"12:00:00 ERROR   {case.input('postop')} is blank\nReport: {case.original}/sub-demo.html\n"
        f'  File "{json.__file__}", line 1\nNo space in {case.folder}/x.nii, see https://example.test/a\n'
    )
    assert client.get(f"/token/cases/{case.id}/download/log").text.splitlines() == [
        "12:00:00 ERROR   <postop> is blank",
        "Report: sub-demo.html",
        '  File "__init__.py", line 1',
        "No space in x.nii, see https://example.test/a",
    ]


def test_older_results_that_name_their_files_say_so(client, case):
    mask, url = case.output("cavity"), f"/token/cases/{case.id}/result"
    assert "Before you share" not in client.get(url).json["parts"]["notes"]
    write_json(sidecar_of(mask), read_sidecar(mask) | {"Sources": [case.input("postop").as_uri()]})
    assert "Before you share" in client.get(url).json["parts"]["notes"]


def test_an_idle_app_removes_an_abandoned_upload(jobs, monkeypatch):
    abandoned, going = jobs.store.create("", {}), jobs.store.create("", {})
    os.utime(abandoned.folder / "case.json", (0, 0))
    monkeypatch.setattr(queue, "_SWEEP_S", 0)
    jobs._run_next()
    assert [case.id for case in jobs.store.uploads()] == [going.id]
