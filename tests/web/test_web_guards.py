"""The web app's guards and its handling of files, with no browser and no job running."""

import gzip
import json

import nibabel as nib
import numpy as np
import pytest
from conftest import dataset
from hypothesis import given
from hypothesis import strategies as st
from scanner_files import PATIENT, small_head, write_dicom, zipped
from web_app import own_app

from resectionprep.cli import gui
from resectionprep.errors import UsageError
from resectionprep.imaging.conform import conform
from resectionprep.parcellation.freesurfer import locate
from resectionprep.web.cases import uploads
from resectionprep.web.cases.store import Store
from resectionprep.web.study import key_of


@pytest.fixture
def client(tmp_path):
    with own_app(tmp_path / "cases") as app:
        yield app.test_client()


@pytest.fixture
def store(client):
    return client.application.extensions["site"].store


def submit(client, files, **form):
    """The answer to starting an upload. `files` has a name and bytes for each role."""
    url = client.post("/token/uploads", data=form).json["url"]
    for role, (name, content) in files.items():
        assert client.put(f"{url}{role}", query_string={"name": name}, data=content).status_code == 200
    return client.post(f"{url}start")


def dicom(tmp_path, name, *series):
    """A zip's name and bytes. Each of the `series` is a scan and its DICOM tags."""
    for scan, tags in series:
        write_dicom(scan, tmp_path / name, **tags)
    return f"{name}.zip", zipped(tmp_path / name, tmp_path / f"{name}.zip").read_bytes()


def nifti(data=None):
    head = small_head()
    return nib.Nifti1Image(head.data if data is None else data.astype(np.int16), head.affine).to_bytes()


def test_every_address_needs_the_token(client):
    values = submit(client, {"postop": ("a.nii", nifti())}).json | {"role": "mask", "name": "postop"}
    for rule in client.application.url_map.iter_rules():
        path = rule.build({key: values.get(key, "app.css") for key in rule.arguments})[1]
        for method in rule.methods:
            for wrong in ("/", "/toke/", "/tokens/", "/tökén/"):
                answer = client.open(path.replace("/token/", wrong, 1), method=method)
                assert answer.status_code == 403
                assert b"/token/" not in answer.data
    assert client.get(f"/token/cases/{values['key']}/state").status_code == 200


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
def test_host_and_origin_are_checked(client, headers, code):
    answer = client.post("/token/uploads", headers=headers)
    assert answer.status_code == code
    assert len(client.application.extensions.get("uploads", ())) == (code == 200)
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
        ("preop", "copy.nii.gz", gzip.compress(nifti()), "the same scan"),
        ("preop", "drawn.nii", nifti(small_head().data > 900), "drawn.nii is a mask, not a scan"),
        ("mask", "t1.nii", nifti(), "t1.nii is not a binary mask"),
        ("mask", "none.nii", nifti(small_head().data < 0), "none.nii is empty"),
        ("mask", None, None, "is needed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_named_with_its_cause(client, store, role, name, content, cause):
    files = {"postop": ("a.nii", nifti())} | ({role: (name, content)} if name else {})
    answer = submit(client, files, outline="own" if role == "mask" else "automatic")
    assert (answer.status_code, *answer.json["faults"]) == (400, role)
    assert cause in answer.json["faults"][role]
    assert str(store.root) not in answer.json["message"]
    assert not [*store.uploads.glob("*"), *store.study.labels()]


def test_all_faults_are_named_at_once(client):
    files = {
        "postop": ("a.txt", b"a"),
        "preop": ("b.nii", nifti(small_head().data > 900)),
        "labels": ("c.nii", nifti()),
    }
    faults = submit(client, files, outline="own", parcellation="freesurfer").json["faults"]
    assert set(faults) == {"postop", "preop", "mask", "labels"}


def test_a_mask_may_be_as_mricron_saves_it(client, store):
    files = {"postop": ("a.nii", nifti()), "mask": ("drawn.VOI", gzip.compress(nifti(small_head().data > 900)))}
    assert submit(client, files, outline="own", name="a").status_code == 200
    (mask,) = store.settings("a").cavity_masks.rglob("sub-a_ses-postop_label-resection_mask.voi")
    assert mask.read_bytes() == files["mask"][1]


def test_a_folder_past_the_limit_is_refused(client, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_BYTES", 250)
    url = client.post("/token/uploads").json["url"]
    answers = [client.put(f"{url}postop?name=x&folder=f", data=bytes(100)) for _ in range(3)]
    assert [answer.status_code for answer in answers] == [200, 200, 400]
    assert "more than" in answers[-1].json["message"]


def test_one_of_several_series_is_picked_and_dicom_is_not_kept(client, store, tmp_path):
    first, second = small_head(), small_head().with_data(small_head().data[::-1])
    files = {"postop": dicom(tmp_path, "visit", (first, {}), (second, {"series": 2, "description": "T1 again"}))}
    offered = submit(client, files).json["series"]["postop"]
    (key,) = (key for key, title in offered.items() if title.startswith('series 2 "T1 again"'))
    assert len(offered) == 2
    assert submit(client, files, postop_series=key, name="a").status_code == 200
    np.testing.assert_array_equal(conform(store.file("a", "postop")).data, second.data)
    assert (
        "from DICOM series 2 &#34;T1 again" in client.get(f"/token/cases/{key_of('a')}/state").json["parts"]["inputs"]
    )
    assert not any(PATIENT.encode() in path.read_bytes() for path in store.root.rglob("*") if path.is_file())


def test_a_preop_scan_from_after_the_postop_one_is_caught(client, tmp_path):
    early, late = (
        dicom(tmp_path, day, (small_head().with_data(small_head().data + n), {"StudyDate": day, "StudyTime": "120000"}))
        for n, day in enumerate(("20200105", "20210301"))
    )
    assert "from 2021-03-01, after" in submit(client, {"postop": early, "preop": late}).json["faults"]["preop"]
    key = submit(client, {"postop": late, "preop": early}).json["key"]
    assert "in the right order" in client.post(f"/token/cases/{key}/swap").json["message"]


def test_options_reach_the_job(client, store):
    labels = np.where(small_head().data > 500, 17, 1035)
    files = {"postop": ("-a.nii", nifti()), "preop": ("b.nii", nifti(small_head().data + 1))}
    form = {"registration": "rigid", "cavities": "one", "parcellation": "freesurfer", "name": "sub-Zoë 7"}
    submit(client, files | {"labels": ("c.nii", nifti(labels))}, **form)
    assert client.application.extensions["site"].jobs.queue == ["Zoe7"]
    settings = store.settings("Zoe7")
    assert (settings.registration, settings.one_cavity, settings.cavity_masks) == ("rigid", True, None)
    stored = conform(locate(settings.fs_subjects_dir, "Zoe7", "preop"))
    np.testing.assert_array_equal(stored.data, labels)
    np.testing.assert_allclose(stored.affine, small_head().affine, atol=1e-4)
    assert client.post("/token/uploads", data={"parcellation": "antspynet"}).status_code == 400


def test_cases_never_share_a_label_and_a_twin_is_pointed_out(client, store):
    names = ("P 1", "p-1", "", "Case 3", "患者", "病人", "Иван 7", "Пётр 7", "患者")
    for number, name in enumerate(names):
        key = submit(client, {"postop": ("a.nii", nifti(small_head().data + number))}, name=name).json["key"]
    labels = [case.label for case in sorted(store.cases(), key=lambda case: case.created)]
    assert labels[:4] == ["P1", "p1v2", "Case3", "Case3v2"]
    assert len({label.removesuffix("v2") for label in labels[4:]}) == 4
    assert all(label.isascii() and label.isalnum() for label in labels)
    assert f"(sub-{labels[4]}) has the same name" in client.get(f"/token/cases/{key}/state").json["parts"]["inputs"]


def test_the_folder_of_cases_is_the_apps_alone(store, tmp_path):
    with pytest.raises(UsageError, match="already running"), Store(store.root).opened():
        pass
    with pytest.raises(UsageError, match="holds something else"), Store(tmp_path).opened():
        pass
    (store.root / "resectionprep-gui.json").write_text(json.dumps({"ResectionprepFormatVersion": 3}))
    with pytest.raises(UsageError, match="newer"), Store(store.root).opened():
        pass


def test_an_abandoned_upload_does_not_stay(client, store, monkeypatch):
    url = client.post("/token/uploads").json["url"]
    client.put(f"{url}postop?name=x", data=b"DICOM")
    assert list(store.uploads.rglob("x"))
    monkeypatch.setattr(uploads, "ABANDONED_S", 0)
    client.get("/token/cases")
    assert not list(store.uploads.glob("*"))


@pytest.mark.parametrize(("words", "code"), [(["bids"], 64), (["bids", "empty"], 66), (["bids", "bids/out"], 64)])
def test_a_cohort_needs_its_two_folders(tmp_path, words, code):
    dataset(tmp_path / "bids", a={"postop": small_head()})
    assert gui.main([str(tmp_path / word) for word in words]) == code
