import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from resectionprep import qc
from resectionprep.errors import BadDataError
from resectionprep.imaging.volume import Volume
from resectionprep.parcellation.regions import REGIONS, adopt, indices
from resectionprep.remnants.table import label_volumes, read_table, remnant_table
from resectionprep.system.tables import read_rows, write_table

AFFINE = np.diag([-1.0, 0.5, 3, 1])


def known_case(status=qc.PASS):
    labels, removed = np.zeros((2, 12, 12, 12), np.int16)
    labels[1:5, 1:6, 1:3], labels[7:11, 1:6, 1:3], labels[1:5, 6:8, 1:3] = 17, 53, 5
    removed[1:2, 1:10, 1:3] = 1
    return remnant_table(
        *label_volumes(Volume(labels, AFFINE), Volume(removed, AFFINE)), qc.SessionResult(status, "user")
    ).set_index("index")


def test_known_mask_and_labels_give_exact_numbers():
    table, columns = known_case(), ["preop_mm3", "resected_mm3", "remnant_mm3", "resected_percent"]
    assert table.loc[17, columns].tolist() == pytest.approx([60, 15, 45, 25])
    assert table.loc[53, columns].tolist() == pytest.approx([60, 0, 60, 0])
    assert table.loc[0, "resected_mm3"] == pytest.approx(6)
    assert table.loc[18, columns].isna().all()
    assert table.loc[17, "name"] == "Left-Hippocampus"
    assert table.index.tolist() == [0, *(region.index for region in REGIONS)]
    assert len(indices("cortex")) == 62


@pytest.mark.parametrize("status", [qc.FAIL, qc.NO_CAVITY])
def test_an_unknown_resection_is_never_zero(status, tmp_path):
    path = write_table(known_case(status).reset_index(), tmp_path / "volumes.tsv")
    assert f"17\tLeft-Hippocampus\tL\t60.000\tn/a\tn/a\tn/a\t{status}\tuser\n" in path.read_text()
    assert read_table(path)[["resected_mm3", "remnant_mm3", "resected_percent"]].isna().all(axis=None)


@given(st.integers(0, 2**32 - 1))
def test_resected_volumes_add_up_to_the_mask(seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice([0, 2, 4, 17, 2035], (6, 7, 8)).astype(np.int16)
    removed = rng.random(labels.shape) < rng.random()
    table = remnant_table(
        *label_volumes(Volume(labels, AFFINE), Volume(removed, AFFINE)), qc.SessionResult(qc.WARN, "user")
    )
    assert table["resected_mm3"].sum() == pytest.approx(removed.sum() * 1.5)


def test_foreign_labels_are_adopted():
    given_labels = np.array([2, 251, 251, 251, 251, 41, 6, 45, 1000, 630, 2030.0]).reshape(-1, 1, 1)
    assert adopt(Volume(given_labels, np.eye(4))).data.ravel().tolist() == [
        2,
        2,
        2,
        41,
        41,
        41,
        8,
        47,
        0,
        0,
        2030,
    ]


@given(st.sampled_from("\t,;"), st.sampled_from(["\n", "\r\n"]), st.sampled_from(["", "\ufeff"]), st.booleans())
def test_tables_as_spreadsheets_save_them(tmp_path_factory, separator, newline, mark, titled):
    rows = [["My atlas", ""], ["", ""]] * titled + [
        ["Name ", "INDEX"],
        ['"a, b"', "1"],
        ["", ""],
        ["é", " 2"],
    ]
    path = tmp_path_factory.mktemp("table") / "names.tsv"
    path.write_bytes((mark + newline.join(separator.join(row) for row in rows)).encode())
    assert [row for _, row in read_rows(path, ("index", "name"))] == [
        {"name": "a, b", "index": "1"},
        {"name": "é", "index": "2"},
    ]


def test_a_row_with_too_many_cells_is_named(tmp_path):
    (tmp_path / "names.tsv").write_text("index,name\n1,a\n2,b, c\n")
    with pytest.raises(BadDataError, match="line 3"):
        read_rows(tmp_path / "names.tsv", ("index", "name"))


def test_names_do_not_become_formulas(tmp_path):
    path = write_table(pd.DataFrame({"name": ["=1+1", "a-b"], "value": [-1.0, 2]}), tmp_path / "t.tsv")
    assert path.read_text() == "name\tvalue\n'=1+1\t-1.000\na-b\t2.000\n"
