"""The web app's guards and its handling of files, with no browser and no job running."""

import gzip
import json

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scanner_files import PATIENT, small_head, write_dicom, zipped

from resectionprep.errors import UsageError
from resectionprep.imaging.conform import Source, conform
from resectionprep.system.files import write_json
from resectionprep.web import corrections, uploads
from resectionprep.web.app import create_app
from resectionprep.web.cases import Store
from resectionprep.web.jobs import Jobs


@pytest.fixture
def store(tmp_path):
    with Store.open(tmp_path / "cases") as opened:
        yield opened


@pytest.fixture
def client(store):
    return create_app(Jobs(store, 1, None, None), "token").test_client()


def submit(client, files, **form):
    """The case's address, and the answer to starting it. `files` has a name and bytes for each role."""
    url = client.post("/token/cases", data=form).json["url"]
    for role, (name, content) in files.items():
        assert client.put(f"{url}files/{role}", query_string={"name": name}, data=content).status_code == 200
    return url, client.post(f"{url}start")


def nifti(data=None):
    head = small_head()
    return nib.Nifti1Image(head.data if data is None else data.astype(np.int16), head.affine).to_bytes()


def test_every_address_needs_the_token(client):
    url, _ = submit(client, {"postop": ("a.nii", nifti())})
    values = {"case_id": url.split("/")[-2], "role": "mask", "name": "postop", "key": "log", "what": "draft"}
    for rule in client.application.url_map.iter_rules():
        path = rule.build({key: values.get(key, "app.css") for key in rule.arguments})[1]
        for method in rule.methods:
            for wrong in ("/", "/toke/", "/tokens/", "/tökén/"):
                answer = client.open(path.replace("/token/", wrong, 1), method=method)
                assert answer.status_code == 403
                assert b"/token/" not in answer.data
    assert client.get(url).status_code == 200


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"Host": "127.0.0.1:9000", "Origin": "http://127.0.0.1:9000"}, 200),
        ({"Host": "localhost.example.test"}, 403),
        ({"Origin": "http://example.test"}, 403),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9001"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_host_and_origin_are_checked(client, store, headers, code):
    answer = client.post("/token/cases", headers=headers)
    assert answer.status_code == code
    assert len(list(store.root.glob("cases/*"))) == (code == 200)
    assert answer.headers["Cache-Control"] == "no-store"
    assert answer.headers["Content-Security-Policy"].startswith("default-src 'self'")


@given(st.text(st.sampled_from("./\\-\0\n<é𝔸a") | st.characters(codec="utf-8"), max_size=300))
def test_any_name_becomes_one_plain_file_name(name):
    safe = uploads.safe_name(name)
    assert 0 < len(safe.encode()) < 200
    assert safe[0] not in ".-"
    assert not set(safe) & set("/\\\0\n<")


@pytest.mark.parametrize(
    ("name", "kept"),
    [("C:\\scans\\мозг 1.NII.GZ", "мозг 1.nii.gz"), ("t1.nii(2).gz", "t1(2).nii.gz"), ("../../a.mgz", "a.mgz")],
)
def test_names_keep_what_they_can(name, kept):
    assert uploads.safe_name(name) == kept


@pytest.mark.parametrize(
    ("role", "name", "content", "cause"),
    [
        ("postop", "letter.docx", b"PK", "letter.docx is not a kind of file"),
        ("postop", "empty.nii.gz", b"", "empty.nii.gz cannot be read as an image"),
        ("postop", "notes.mgh", b"Dear colleague", "notes.mgh cannot be read as an image"),
        ("postop", "cut.nii", nifti()[:5000], "cut.nii is truncated"),
        ("preop", "photos.zip", b"no zip", "photos.zip cannot be unpacked"),
        ("preop", "copy.nii", nifti(), "the same scan"),
        ("mask", "t1.nii", nifti(), "t1.nii is not a binary mask"),
        ("mask", "none.nii", nifti(small_head().data < 0), "none.nii is empty"),
        ("mask", None, None, "is needed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_named_with_its_cause(client, store, role, name, content, cause):
    files = {"postop": ("a.nii", nifti())} | ({role: (name, content)} if name else {})
    _, answer = submit(client, files, outline="own" if role == "mask" else "automatic")
    assert (answer.status_code, answer.json["role"]) == (400, role)
    assert cause in answer.json["message"]
    assert str(store.root) not in answer.json["message"]
    assert not list(store.root.glob("cases/*"))


def test_a_mask_may_be_as_mricron_saves_it(client):
    files = {"postop": ("a.nii", nifti()), "mask": ("drawn.VOI", gzip.compress(nifti(small_head().data > 900)))}
    assert submit(client, files, outline="own")[1].status_code == 200


def test_a_folder_past_the_limit_is_refused(client, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_BYTES", 250)
    url = client.post("/token/cases").json["url"]
    answers = [client.put(f"{url}files/postop?name=x&folder=f", data=bytes(100)) for _ in range(3)]
    assert [answer.status_code for answer in answers] == [200, 200, 400]
    assert "more than" in answers[-1].json["message"]


def test_dicom_is_converted_and_not_kept(client, store, tmp_path):
    archive = zipped(write_dicom(small_head(), tmp_path / "dicom"), tmp_path / "visit.zip")
    assert submit(client, {"postop": ("visit.zip", archive.read_bytes())})[1].status_code == 200
    (case,) = store.cases()
    np.testing.assert_array_equal(conform(case.input("postop")).data, small_head().data)
    assert "from DICOM series 1 &#34;T1 MPRAGE" in client.get(f"/token/cases/{case.id}/").text
    assert not any(PATIENT.encode() in path.read_bytes() for path in store.root.rglob("*") if path.is_file())


def test_options_reach_the_job(client, store):
    files = {
        "postop": ("-a.nii", nifti()),
        "preop": ("b.nii", nifti(small_head().data + 1)),
        "labels": ("c.nii", nifti()),
    }
    submit(client, files, registration="rigid", cavities="one", parcellation="freesurfer", name="sub-Zoë 7")
    (case,) = store.cases()
    given = client.application.extensions["jobs"].arguments(case)
    assert [given[key] for key in ("registration", "one_cavity", "participant_label", "mask")] == [
        "rigid",
        True,
        "Zoe7",
        None,
    ]
    assert [given[key].name for key in ("postop", "preop", "freesurfer_labels")] == ["a.nii", "b.nii", "c.nii"]
    assert client.post("/token/cases", data={"parcellation": "antspynet"}).status_code == 400


def test_cases_never_share_a_label(store):
    labels = [store.create(name, {}).label for name in ("P 1", "p-1", "", "Case 3", "患者", "患者")]
    assert labels == ["P1", "p1v2", "Case3", "Case3v2", "Case", "Casev2"]


def test_a_drawing_lands_on_the_scans_own_grid(client, store):
    """The viewer's voxels are RAS; this scan is stored as PIL."""
    stored = nib.Nifti1Image.from_bytes(nifti()).as_reoriented([[2, -1], [0, -1], [1, -1]])
    submit(client, {"postop": ("a.nii", stored.to_bytes())})
    (case,) = store.cases()
    write_json(corrections.viewer_folder(case) / "box.json", {"start": [2, 3, 4], "shape": [5, 6, 7]})
    drawn = bytearray(5 * 6 * 7)
    drawn[1 + 5 * (2 + 6 * 3)] = 1
    corrections.save_draft(case, bytes(drawn))
    assert Source.open(case.draft).stored.matches(Source.open(case.input("postop")).stored)
    assert stored.get_fdata()[nib.load(case.draft).get_fdata() > 0].tolist() == [small_head().data[3, 5, 7]]
    assert corrections.shown_mask(case) == drawn


def test_the_folder_of_cases_is_the_apps_alone(store, tmp_path):
    with pytest.raises(UsageError, match="already running"), Store.open(store.root):
        pass
    with pytest.raises(UsageError, match="holds something else"), Store.open(tmp_path):
        pass
    (store.root / "resectionprep-gui.json").write_text(json.dumps({"ResectionprepFormatVersion": 2}))
    with pytest.raises(UsageError, match="newer"), Store.open(store.root):
        pass


def test_unfinished_uploads_go_at_the_next_start(tmp_path):
    with Store.open(tmp_path) as store:
        folder = store.create("", {}).folder
    with Store.open(tmp_path):
        assert not folder.exists()


def test_nilearn_still_holds_the_viewer(client):
    """No Python package promises a NiiVue for plain pages, so setup.cfg pins the nilearn that has one."""
    script = client.get("/token/niivue.js").text
    assert all(name in script for name in ("Niivue", "NVImage", "MULTIPLANAR_TYPE", "DRAG_MODE", "SHOW_RENDER"))
