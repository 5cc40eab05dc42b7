"""Tables as people type them: every row is read, or the table is refused with its line."""

import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from resectionprep.cavity.expectation import Expectation, read_expectations
from resectionprep.errors import BadDataError
from resectionprep.system.tables import read_rows, read_subjects


@pytest.fixture(params="\t,;", ids=["tab", "comma", "semicolon"])
def table(tmp_path, request):
    def write(*lines):
        (tmp_path / "table.tsv").write_text("\n".join(lines).replace("|", request.param) + "\n")
        return tmp_path / "table.tsv"

    return write


@pytest.mark.parametrize("count", [2, 3, 8, 9])
@pytest.mark.parametrize(
    ("header", "row"),
    [("name|x|maker", 'LA{0}|{0}|"'), ("name|maker|x", 'LA{0}|"|{0}'), ("name|maker|size|x", 'LA{0}|"|"|{0}')],
)
def test_ditto_marks_swallow_nothing(table, header, row, count):
    path = table(header, row.format(0).replace('"', "Acme"), *(row.format(n) for n in range(1, count)))
    found = [(line, row["name"], row["x"]) for line, row in read_rows(path, ("name", "x"))]
    assert found == [(n + 2, f"LA{n}", str(n)) for n in range(count)]


@pytest.mark.parametrize("last_note", ["", '2"', '"again'])
def test_an_unclosed_quote_swallows_nothing(table, last_note):
    lines = '"Surgery', "Participant ID|side|notes", 'sub-01|left|"tailored', "SUB-02|right|", f"03|left|{last_note}"
    sides = {label: expected.sides for label, expected in read_expectations(table(*lines)).items()}
    assert sides == {"01": ("left",), "02": ("right",), "03": ("left",)}


def test_a_spreadsheets_cell_of_several_lines_is_one_cell(table):
    path = table('"participant_id"|"notes"|"side"', 'sub-01|"first', 'and ""second"""|left', "sub-02||right")
    assert read_rows(path, ("side",)) == [
        (2, {"participant_id": "sub-01", "notes": 'first\nand "second"', "side": "left"}),
        (4, {"participant_id": "sub-02", "notes": "", "side": "right"}),
    ]


@given(st.sampled_from("\t,;"), st.lists(st.text('ab",; \u2028\f', max_size=6), min_size=1, max_size=4))
def test_any_note_that_a_spreadsheet_saves_leaves_the_other_cells_right(tmp_path_factory, separator, notes):
    path = tmp_path_factory.mktemp("table") / "table.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = [["name", "note", "x"], *([n, f"a{note}", -n] for n, note in enumerate(notes))]
        csv.writer(file, delimiter=separator).writerows(rows)
    expected = [{"name": str(n), "note": f"a{note}".strip(), "x": str(-n)} for n, note in enumerate(notes)]
    assert [row for _, row in read_rows(path, ("name", "x"))] == expected


@pytest.mark.parametrize("label", ["Total", "TOTAL:", "Grand total", "Total (n = 2)", "Mean"])
def test_totals_and_repeated_headers_are_no_rows(table, label):
    path = table("name|x", "A1|1", "Name|X", "----", "Total1|2", f"{label}|3")
    assert [row["name"] for _, row in read_rows(path, ("name", "x"))] == ["A1", "Total1"]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["participant_id|side|notes", '01|left|"odd', "02|right"], "line 2: a quotation mark"),
        (["participant_id|side", "01|left", '02|"', '03|"'], "line 3: side is a ditto mark"),
        (["participant_id|side|Side", "01|left|left", "02|left|right"], "line 3: two columns are named side"),
        (["participant_id|side", "01|left", "|right"], "line 3: participant_id is empty"),
        (["participant_id|side", "sub-01|left", "02|left", "01|R"], "line 4: sub-01 is there twice"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_line(table, lines, cause):
    with pytest.raises(BadDataError, match=cause):
        read_expectations(table(*lines))


def test_rows_for_one_subject(table):
    path = table("participant_id|side|lobe", "01|left|temporal", "01|L|insula", "01|n/a|")
    assert read_expectations(path) == {"01": Expectation(("left",), ("insula", "temporal"))}
    with pytest.raises(BadDataError, match="line 3: sub-01 is there twice"):
        read_subjects(path)
    assert read_subjects(table("participant_id|site", "01|a", "sub-01|a")) == {"01": {"site": "a"}}
