"""What makes a result stale, and what does not."""

import shutil

import pytest

from resectionprep.runner import kept, staleness


@pytest.fixture
def changes(tmp_path, monkeypatch):
    """Tells which scopes are stale after an edit to one file of a copy of the package."""
    copy = shutil.copytree(staleness.PACKAGE, tmp_path / "copy", ignore=shutil.ignore_patterns("*.npz", "*.pyc"))
    before = {scope: staleness.software_digest(scope) for scope in ("stages", "results", "tle")}
    monkeypatch.setattr(staleness, "PACKAGE", copy)

    def after(name, old, new):
        content = (copy / name).read_bytes()
        assert old in content
        (copy / name).write_bytes(content.replace(old, new, 1))
        return [scope for scope in before if staleness.software_digest(scope) != before[scope]]

    return after


@pytest.mark.parametrize(
    ("name", "old", "new", "stale"),
    [
        ("cavity/components.py", b"\nimport numpy", b"\n# A comment.\nimport numpy", []),
        ("cavity/components.py", b"Holes are filled", b"Gaps are filled", []),
        ("web/app.py", b"or 500", b"or 501", []),
        ("cavity/components.py", b"= 150", b"= 151", ["stages", "results", "tle"]),
        ("data/template/T1w.nii.gz", b"\x1f\x8b", b"", ["stages", "results", "tle"]),
        ("reports/subject.html", b"Every slice", b"Slices", ["results", "tle"]),
        ("tle/maps.py", b"= 8.0", b"= 6.0", ["tle"]),
    ],
)
def test_an_edit_makes_stale_what_it_can_change(changes, name, old, new, stale):
    assert changes(name, old, new) == stale


def test_another_version_of_a_library_makes_results_stale(monkeypatch):
    before, version = staleness.software_digest("stages"), staleness.version
    monkeypatch.setattr(staleness, "version", lambda name: "9.9" if name == "antspyx" else version(name))
    assert staleness.software_digest("stages") != before


def test_a_kept_stage_is_used_only_if_it_is_whole_and_of_the_same_inputs(tmp_path):
    (made := tmp_path / "mask.nii").write_bytes(bytes(range(256)) * 40)
    archive, folder = tmp_path / "stages/a.zip", tmp_path / "again"
    kept.save({"masks": [str(made)], "metrics": {"fit": 0.5}}, "abc", archive)
    assert kept.restore(archive, "abc", folder) == {"masks": [str(folder / "mask.nii")], "metrics": {"fit": 0.5}}
    assert (folder / "mask.nii").read_bytes() == made.read_bytes()
    assert kept.restore(archive, "abd", folder) is kept.restore(tmp_path / "none.zip", "abc", folder) is None
    whole = archive.read_bytes()
    for damaged in (whole[:100], whole[:60] + bytes(20) + whole[80:]):
        archive.write_bytes(damaged)
        assert kept.restore(archive, "abc", folder) is None
