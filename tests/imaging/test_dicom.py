"""DICOM as scanners and archives write it, through the real dcm2niix."""

import io
import zipfile

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom.encaps import encapsulate
from pydicom.fileset import FileSet
from pydicom.uid import MPEG2MPML, JPEG2000Lossless, RLELossless
from scanner_files import enhanced, leaks, small_head, write_dicom, zipped

from resectionprep.errors import BadDataError
from resectionprep.imaging import dicom
from resectionprep.imaging.conform import conform


def protocol(description, sequence, repetition_ms, echo_ms, inversion_ms=None, **tags):
    timing = {"RepetitionTime": repetition_ms, "EchoTime": echo_ms, "InversionTime": inversion_ms}
    return {"description": description, "ScanningSequence": sequence.split(), **timing, **tags}


MPRAGE = protocol("SAG 3D", "GR IR", 2300, 3, 900)
T2 = protocol("t2_tse_tra_p2 post1", "SE", 5000, 98)
FLAIR = protocol("3D post T1", "SE IR", 5000, 390, 1800)
REFORMAT = MPRAGE | {"description": "T1 MPR cor", "ImageType": ["DERIVED", "SECONDARY", "MPR"]}


def echoes(description, repetition_ms, *times_ms, **tags):
    return [protocol(description, "GR", repetition_ms, ms, EchoNumbers=n, **tags) for n, ms in enumerate(times_ms, 1)]


def visit(folder, *series):
    """The first image is `small_head`, and the others are its mirror image."""
    head = small_head()
    for number, tags in enumerate(series):
        write_dicom(head.with_data(head.data[::-1]) if number else head, folder, **{"series": 50 - number} | tags)
    return folder


def chosen(given, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    return dicom.convert(given, scratch)


def converted(given, tmp_path):
    return conform(chosen(given, tmp_path).image)


@pytest.mark.parametrize("form", ["folder", "zip", "zip with names that lead outside", "whole visit"])
def test_dicom_keeps_every_voxel_in_its_place(tmp_path, form):
    head = small_head()
    given = write_dicom(head, tmp_path / "visit/a/b")
    if form == "whole visit":
        given = write_dicom(head.with_data(head.data[::-1]), tmp_path / "visit", "T2 FLAIR", 2)
        write_dicom(head.crop(np.s_[:, :, :3]), given, "T1 localizer", 3)
        (given / "README.txt").write_text("Burnt by the archive")
    elif form != "folder":
        given = zipped(given, tmp_path / "SCAN.ZIP", "../../" if "outside" in form else "export/")
    scan = converted(given, tmp_path)
    np.testing.assert_array_equal(scan.data, head.data)
    np.testing.assert_allclose(scan.affine, head.affine, atol=1e-3)
    assert not list(tmp_path.glob("IM*"))


@pytest.mark.parametrize(
    ("second", "lost", "cause"),
    [
        ({"description": "T1 with contrast"}, 0, "several series.*T1 MPRAGE.*T1 with contrast"),
        ({"description": "3D SAG", "study": "second"}, 0, "several visits"),
        (None, 1, "missing or unevenly spaced"),
        ({"description": "T2"}, 1, "missing or unevenly spaced"),
    ],
)
def test_doubtful_dicom_is_refused(tmp_path, second, lost, cause):
    given = write_dicom(small_head(), tmp_path / "in")
    if second:
        write_dicom(small_head(), given, series=2, **second)
    if lost:
        (given / "IM1_0007").unlink()
    with pytest.raises(BadDataError, match=cause):
        converted(given, tmp_path)


def test_a_zip_is_refused_before_it_is_unpacked(tmp_path, monkeypatch):
    with zipfile.ZipFile(archive := tmp_path / "big.zip", "w", zipfile.ZIP_DEFLATED) as packed:
        packed.writestr("zeros", bytes(2**20))
    monkeypatch.setattr(dicom, "MAX_UNPACKED_BYTES", 2**19)
    with pytest.raises(BadDataError, match="unpacks to more than"):
        converted(archive, tmp_path)
    assert not list((tmp_path / "scratch/dicom").iterdir())


def test_a_damaged_zip_is_named(tmp_path):
    archive = zipped(write_dicom(small_head(), tmp_path / "in"), tmp_path / "cut.zip")
    archive.write_bytes(archive.read_bytes()[:9000])
    with pytest.raises(BadDataError, match=r"cut\.zip cannot be unpacked"):
        converted(archive, tmp_path)


@pytest.mark.parametrize(
    "series",
    [
        [MPRAGE, T2, FLAIR, protocol("post1", "SE", 3000, 12), protocol("3D", "GR", 28, 20)],
        [protocol("AX", "SE", 550, 10), T2, protocol("STIR", "SE IR", 4000, 30, 180), protocol("rest", "EP", 800, 30)],
        [protocol("AX FLAIR", "SE IR", 2000, 24, 860), FLAIR],
        [protocol("3D", "GR", 8, 3.7), protocol("TOF_3D_multi-slab", "GR", 21, 3.4)],
        [{"description": "sT1W_3D"}, {"description": "tse post1"}],
        [MPRAGE, REFORMAT, REFORMAT],
        [*echoes("MEMPRAGE", 2530, 1.7, 3.5, 5.4, 7.2, InversionTime=1100, series=5)],
        [MPRAGE | {"ImageType": ["ORIGINAL", "PRIMARY", "M", "MEAN"]}, *echoes("MEMPRAGE", 2530, 1.7, 3.5, series=5)],
        [MPRAGE, *echoes("QSM", 40, 5, 12, 20, series=5)],
        [MPRAGE, MPRAGE | {"ImageType": ["ORIGINAL", "PRIMARY", "P"]}],
        [
            protocol("mp2rage_UNI", "GR IR", 5000, 3, ImageType=["DERIVED", "PRIMARY", "M", "UNI"]),
            protocol("mp2rage_INV1", "GR IR", 5000, 3, 700),
            protocol("mp2rage_INV2", "GR IR", 5000, 3, 2500),
        ],
        [MPRAGE | {"MRAcquisitionType": "3D"}, protocol("AX", "SE", 550, 10, MRAcquisitionType="2D")],
        [protocol("odd", "RM", 3000, 20)],
    ],
    ids=[
        *("MPRAGE", "spin echo", "T1-FLAIR", "angiogram", "no timing", "reformats", "multi-echo", "mean of echoes"),
        *("long echoes", "phase", "MP2RAGE", "3D before 2D", "given alone"),
    ],
)
def test_the_t1w_is_known_by_its_parameters(tmp_path, series):
    np.testing.assert_array_equal(converted(visit(tmp_path / "in", *series), tmp_path).data, small_head().data)


def _compress(path, syntax):
    file = pydicom.dcmread(path)
    if syntax == RLELossless:
        file.compress(syntax)
    else:
        Image.fromarray(file.pixel_array.astype(np.uint16)).save(packed := io.BytesIO(), "JPEG2000", no_jp2=True)
        file.PixelData, file.PixelRepresentation = encapsulate([packed.getvalue()]), 0
        file["PixelData"].VR, file.file_meta.TransferSyntaxUID = "OB", syntax
    file.save_as(path)


@pytest.mark.parametrize("form", ["RLE", "JPEG 2000", "enhanced", "disc", "DICOMDIR", "ISO 2022 IR 87", "ISO_IR 13"])
def test_every_encoding_gives_the_same_scan(tmp_path, form):
    given, head = tmp_path / "in", small_head()
    if form.startswith("ISO"):
        text = "ｱﾀﾏ" if form.endswith("13") else "頭部 あぼ本"
        encoding = form if form.endswith("13") else ["", form]
        write_dicom(head, given, text, SpecificCharacterSet=encoding, InstitutionName=text, PatientName=text)
    else:
        write_dicom(head, given, PatientID="1", StudyID="1", StudyDate="20200101", StudyTime="120000")
    if syntax := {"RLE": RLELossless, "JPEG 2000": JPEG2000Lossless}.get(form):
        for path in given.iterdir():
            _compress(path, syntax)
    elif form == "enhanced":
        given = enhanced(given, tmp_path / "IM_0001")
    elif form in ("disc", "DICOMDIR"):
        disc = FileSet()
        for path in given.iterdir():
            disc.add(path)
        disc.write(tmp_path / "disc")
        given = tmp_path / "disc" / form.removesuffix("disc")
    assert dicom.is_dicom(given)
    scan = converted(given, tmp_path)
    np.testing.assert_array_equal(scan.data, head.data)
    np.testing.assert_allclose(scan.affine, head.affine, atol=1e-3)


@pytest.mark.parametrize(
    ("description", "shown"), [("SAG 3D", ' "SAG 3D"'), ("T1 SECRETNAME", ""), ("T1_123456", ""), ("頭部 T1", ' "T1"')]
)
def test_the_series_is_named_and_the_patient_is_not(tmp_path, description, shown):
    tags = {"SpecificCharacterSet": ["", "ISO 2022 IR 87"], "PatientID": "123456", "ImageComments": "Secretname"}
    series = chosen(visit(tmp_path / "in", MPRAGE | tags | {"description": description}), tmp_path)
    assert series.title == f"series 50{shown} (20 slices, TR 2300 ms, TE 3 ms, TI 900 ms)"
    series.image.with_suffix(".json").unlink()
    assert not leaks(series.image.parent, "Secretname", "123456")


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("one slice", "fewer than 15 slices"),
        ("CT", "is CT, not MRI"),
        ("no T1w", "no T1-weighted MRI.*post1.* is not T1-weighted"),
        ("empty", "holds no DICOM images"),
        ("NIfTI and sidecar", "holds a NIfTI"),
        ("zipped NIfTI", "holds a NIfTI"),
        ("cut slice", "cut short.*dcm2niix says.*IM50_0007"),
        ("cut slice beside a reformat", "cut short"),
        ("video", "dcm2niix says.*(?i:transfer syntax)"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, kind, cause):
    (given := tmp_path / "in").mkdir()
    if "NIfTI" in kind:
        small_head().save(given / "IM.nii.gz")
        (given / "IM.json").write_text("{}")
    elif kind != "empty":
        others = {"CT": [{"modality": "CT"}], "no T1w": [T2, FLAIR], "cut slice beside a reformat": [MPRAGE, REFORMAT]}
        visit(given, *others.get(kind, [MPRAGE]))
    one = given / "IM50_0007"
    if kind.startswith("cut"):
        one.write_bytes(one.read_bytes()[:-300])
    if kind == "video":
        for path in given.iterdir():
            _compress(path, MPEG2MPML)
    given = one if kind == "one slice" else zipped(given, tmp_path / "in.zip") if "zipped" in kind else given
    with pytest.raises(BadDataError, match=cause):
        converted(given, tmp_path)
