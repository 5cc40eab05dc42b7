"""Runs that follow one another in one output folder, and what the group level makes of them."""

import itertools
import json
import random
import shutil

import nibabel as nib
import numpy as np
import pytest
from conftest import MASK, TABLE, anat, facts, put, voxels
from replay import Replay, edit

from resectionprep.bids import derivatives
from resectionprep.bids.corrections import checksum_on
from resectionprep.bids.dataset import Scan, Selection
from resectionprep.bids.members import members_in_order
from resectionprep.bids.plan import Plan, Postop
from resectionprep.bids.records import Record
from resectionprep.bids.settings import Execution, Settings
from resectionprep.errors import BadDataError
from resectionprep.group.maps import place
from resectionprep.group.tables import stacked, wide_table
from resectionprep.remnants.table import read_table
from resectionprep.runner.engine import Runner
from resectionprep.runner.participants import run_participants
from resectionprep.system.files import read_sidecar, sidecar_of

PATIENTS, REMOVED = "group_seg-DKT_desc-patients_volumes.tsv", f"space-preop_{MASK}"


@pytest.fixture
def study(demo, tmp_path, monkeypatch):
    study = Replay(demo, tmp_path, monkeypatch)
    study.add("a", "preop", "postop3m", "postop24m")
    return study


@pytest.fixture
def finished(study):
    assert study.run() == 0
    return study


def cohort(study, *labels):
    return [member for label in labels or "a" for member in members_in_order(study.bids, study.out, label, Selection())]


def statuses(study, *labels):
    return {member.session: member.status for member in cohort(study, *labels)}


def mask(root, session="postop3m", ending=MASK):
    return anat(root, "a", session, ending)


def copied(study):
    shutil.rmtree(study.root / "copy", ignore_errors=True)
    return shutil.copytree(study.out, study.root / "copy")


@pytest.mark.parametrize("ending", [MASK, REMOVED])
def test_a_run_of_another_session_never_loses_an_edit(finished, ending):
    edited = edit(mask(finished.out, ending=ending), 0)
    before, painted, options = edited.read_bytes(), voxels(edited), ("--cavity-model", finished.other_model)
    assert finished.run(*options, "--postop-session", "postop24m") == 0
    assert not edited.exists()
    assert mask(finished.out / "review", ending=ending).read_bytes() == before
    assert finished.run(*options) == 0
    np.testing.assert_array_equal(voxels(edited), painted)
    assert statuses(finished) == {"postop3m": "pass", "postop24m": "pass"}


def test_results_that_no_longer_fit_are_removed_aloud(finished, caplog):
    assert finished.run("--cavity-model", finished.other_model, "--postop-session", "postop24m") == 0
    assert "ses-postop3m: its results are removed, as they were made with another" in caplog.text
    assert statuses(finished) == {"postop24m": "pass"}


def test_an_edit_made_while_the_graph_runs_is_kept(finished):
    seen = []
    finished.during = lambda: seen.append(edit(mask(finished.out), 0).read_bytes())
    assert finished.run("--one-cavity") == 64
    assert [mask(finished.out).read_bytes()] == seen


def test_a_correction_outlives_the_copy_that_it_came_from(finished, caplog):
    painted = voxels(edit(mask(copy := copied(finished)), 0))
    assert finished.run("--cavity-masks", copy) == 0
    shutil.rmtree(copy)
    assert finished.run() == 0
    (kept,) = finished.out.glob("replaced/*")
    assert f"It is kept as {mask(kept)}" in caplog.text
    assert finished.run("--cavity-masks", kept) == 0
    np.testing.assert_array_equal(voxels(mask(finished.out)), painted)


def test_a_refused_or_failed_run_leaves_the_last_good_results(finished):
    def crash():
        raise BadDataError(f"{finished.scan('a', 'preop')} is damaged.")

    table = wide_table(cohort(finished), False)
    assert finished.run("--postop-session", "nosuch") == 18
    assert finished.run("--atlas", finished.root / "atlas-Shared_dseg.nii.gz") == 66
    finished.during = crash
    assert finished.run("--one-cavity") == 65
    assert wide_table(cohort(finished), False).equals(table)
    assert cohort(finished)[0].remark.endswith("the latest run failed: sub-a_ses-preop_T1w.nii.gz is damaged.")
    assert finished.run() == 0
    assert (len(finished.plans), cohort(finished)[0].remark) == (2, "")


@pytest.mark.parametrize("fault", ["does not exist", "cannot be read", "is empty"])
def test_a_subjects_own_extra_that_cannot_be_made_is_a_note(study, fault):
    atlas, scan = study.root / "my atlases/sub-a_atlas-Own_dseg.nii.gz", study.scans["preop"]
    put(atlas, scan.with_data(np.zeros_like(scan.data)))
    if fault != "is empty":
        atlas.unlink() if fault == "does not exist" else atlas.write_bytes(b"")
    options = ("--atlas", str(atlas).replace("sub-a_", "sub-{subject}_"), "--reference-image", "b0-{subject}.nii")
    assert study.run(*options, "--postop-session", "postop3m") == 0
    (plan,) = study.plans
    assert (plan.atlases, plan.unusable_atlases, plan.postops[0].reference) == ((), ("Own",), None)
    assert plan.notes[0].endswith("reference image of ses-postop3m: b0-a.nii does not exist.")
    assert plan.notes[1].startswith(f"The table of the atlas Own is n/a: {atlas.name} {fault}")


@pytest.mark.parametrize("sidecars", [True, False])
def test_only_the_edited_mask_of_a_copy_is_the_users(finished, sidecars):
    copy = copied(finished)
    for sidecar in () if sidecars else list(copy.rglob("*.json")):
        sidecar.unlink()
    edit(mask(copy), 0)
    nib.load(mask(copy, "postop24m")).as_reoriented([[1, -1], [0, 1], [2, -1]]).to_filename(mask(copy, "postop24m"))
    for options in ((), ("--cavity-model", finished.other_model), ("--one-cavity",)):
        assert finished.run("--cavity-masks", copy, *options) == 0
        supplied = [(postop.cavity, postop.removed) for postop in finished.plans[-1].postops]
        assert (supplied, finished.plans[-1].notes) == ([(mask(copy), None), (None, None)], ())


def test_a_second_round_keeps_the_first_rounds_corrections(finished):
    copy = copied(finished)
    edit(mask(copy), 0)
    edit(mask(copy, "postop24m", REMOVED), 0)
    assert finished.run("--cavity-masks", copy) == 0
    assert finished.run("--cavity-masks", copied(finished), "--one-cavity") == 0
    supplied = [(postop.cavity, postop.removed) for postop in finished.plans[-1].postops]
    assert supplied == [(mask(copy), None), (None, mask(copy, "postop24m", REMOVED))]
    assert not (finished.out / "replaced").exists()


@pytest.mark.parametrize("ending", [None, ".seg.nrrd", ".voi", ".nii.VOI", ".nii"])
def test_an_edit_in_any_format_is_noticed_and_then_used(finished, ending):
    original = np.count_nonzero(voxels(mask(finished.out)))
    edited = edit(mask(finished.out), 0, ending)
    assert statuses(finished) == {"postop3m": "edited", "postop24m": "pass"}
    assert edited.name in cohort(finished)[0].remark
    assert stacked(cohort(finished), "volumes").query("session == 'postop3m'")["resected_mm3"].isna().all()
    assert not place(cohort(finished))
    assert finished.run("--cavity-masks", copied(finished)) == 0
    assert np.count_nonzero(voxels(mask(finished.out))) == original + 1
    assert statuses(finished) == {"postop3m": "pass", "postop24m": "pass"}


def test_two_different_edits_are_refused_and_other_masks_are_named(finished, caplog):
    copy = copied(finished)
    edit(mask(copy), 0, ".seg.nrrd").rename(mask(copy).with_name("Segmentation.seg.nrrd"))
    strays = [mask(copy, "preop"), mask(copy, "post"), mask(copy, ending="label-resection_mask_v2.nii.gz")]
    for stray in (*strays, copy / "patient a.nii.gz"):
        put(stray, mask(copy))
    assert finished.run("--cavity-masks", copy, "--postop-session", "postop3m") == 0
    named = {note.partition(" looks like a mask")[0].rpartition("/")[2] for note in finished.plans[-1].notes}
    assert named == {"Segmentation.seg.nrrd", *(stray.name for stray in strays)}
    assert "patient a.nii.gz looks like a mask" in caplog.text
    edit(mask(copy), 1, ".voi")
    edit(mask(copy), 2)
    assert finished.run("--cavity-masks", copy) == 64
    assert "_mask.voi are different masks" in caplog.text


@pytest.mark.parametrize("status", ["no cavity found", "fail"])
def test_no_anatomy_is_published_without_a_trusted_cavity(finished, status):
    images = [derivatives.path_of(finished.out, "a", "postop3m", name) for name in ("remnant", "template_removed")]
    assert all(path.exists() for path in images)
    finished.status = status
    assert finished.run("--one-cavity") == 0
    assert not any(path.exists() or sidecar_of(path).exists() for path in images)
    assert mask(finished.out).exists()


def test_a_subject_with_no_postop_scan_fails_only_when_asked_for(study, caplog):
    study.add("b", "preop")
    assert study.run() == 0
    assert "No post-op scan, so not processed: sub-b" in caplog.text
    assert Record(study.out, "b").read()["Status"] == "no post-op scan"
    assert study.run("--participant-label", "b") == 18
    assert statuses(study, "b") == {"n/a": "no post-op scan"}
    study.add("b", "postop")
    assert statuses(study, "b") == {"n/a": "missing"}


def test_the_group_level_takes_the_earliest_session_or_asks(study, caplog):
    study.add("b", "preop", "postop", "postop6m")
    study.add("c", "preop")
    assert study.run() == 0
    assert study.run(level="group") == 18
    assert "which post-op session came first: sub-b ses-postop, sub-b ses-postop6m" in caplog.text
    table = read_table(study.out / PATIENTS)
    assert table["session"].tolist() == ["postop3m", "n/a", "n/a"]
    assert table["status"].tolist() == ["pass", "order unknown", "no post-op scan"]
    np.testing.assert_array_equal(table["cavity_mm3"], [facts(study.out, "a", "postop3m")["VolumeMm3"], np.nan, np.nan])
    (maps,) = study.out.glob("group_*frequency_probseg.json")
    assert list(json.loads(maps.read_text())["Included"]) == ["sub-a"]
    for path in filter(lambda path: path.is_file(), study.out.rglob("*")):
        assert str(study.root).encode() not in path.read_bytes(), path

    (study.bids / "sub-b/sub-b_sessions.tsv").write_text(
        "session_id\tacq_time\nses-postop\t2021-01-05\nses-postop6m\t2020-07-01"
    )
    assert wide_table(cohort(study, "b"), False)["session"].tolist() == ["postop6m"]


def test_ipsilateral_is_the_sidecars_side(finished, caplog):
    sidecar, column = sidecar_of(mask(finished.out)), "ipsi_Hippocampus_remnant_mm3"
    table = read_table(mask(finished.out, ending=TABLE)).set_index("name")["remnant_mm3"]
    for side in ("left", "right", "bilateral"):
        sidecar.write_text(json.dumps(json.loads(sidecar.read_text()) | {"Side": side}))
        expected = table.get(f"{side.title()}-Hippocampus", np.nan)
        np.testing.assert_array_equal(wide_table(cohort(finished), False)[column], [expected])
    assert finished.run(level="group") == 0
    assert "sub-a ses-postop3m has no one side" in caplog.text


@pytest.mark.parametrize("shape", [(4000, 4000, 4000), (256, 256, 256, 4000)])
def test_a_huge_file_is_refused_by_its_header_alone(study, monkeypatch, shape):
    header = nib.Nifti1Header()
    header.set_data_shape(shape)
    header.set_sform(np.eye(4), 1)
    (huge := study.root / "DOE_JANE.nii").write_bytes(header.binaryblock + bytes(4))
    monkeypatch.setattr("hashlib.file_digest", lambda *_: pytest.fail("The file was hashed"))
    plan = Plan("a", None, (Postop(Scan("postop", study.scan("a", "postop3m"), "bids:raw:scan"), huge),))
    (error,) = run_participants(["a"], lambda _: plan, Settings(study.out), Runner.of(Execution())).values()
    assert (type(error), str(huge) in str(error)) == (BadDataError, True)
    assert Record(study.out, "a").read()["Error"].startswith("the supplied mask ")


def assert_the_group_agrees_with_the_files(study, in_time, pending):
    """`pending` are the edits in the output folder that no run has used yet, as file: checksum."""
    listed = cohort(study)
    long, row = stacked(listed, "volumes"), wide_table(listed, False).iloc[0]
    whole, first = Record(study.out, "a").page.exists(), {}
    for session in in_time:
        rows, cavity = long[long["session"] == session], mask(study.out, session)
        edited = any(file.parent == cavity.parent for file in pending)
        if whole and (edited or cavity.exists()) and not first:
            first = {"session": session, "cavity_mm3": None if edited else facts(study.out, "a", session)["VolumeMm3"]}
        if edited or not (whole and cavity.exists()):
            assert rows["resected_mm3"].isna().all()
            assert not {"pass", "warn"} & set(rows["status"])
            continue
        volume_mm3 = np.count_nonzero(voxels(cavity)) * abs(np.linalg.det(nib.load(cavity).affine))
        assert facts(study.out, "a", session)["VolumeMm3"] == pytest.approx(volume_mm3, abs=0.1)
        assert set(rows["status"]) == {"pass"}
        if (table := mask(study.out, session, TABLE)).exists():
            np.testing.assert_array_equal(rows["resected_mm3"], read_table(table)["resected_mm3"])
            assert rows["resected_mm3"].sum() == pytest.approx(volume_mm3, abs=0.1)
        else:
            assert rows["resected_mm3"].isna().all()
    assert row.to_dict().items() >= (first or {"cavity_mm3": None}).items()


def test_a_kill_at_any_step_leaves_nothing_half_done_for_the_group(finished):
    shutil.copytree(finished.out, finished.root / "before")
    options = ("--cavity-model", finished.other_model, "--postop-session", "postop3m")
    for steps in itertools.count(6, 4):
        shutil.rmtree(finished.out)
        shutil.copytree(finished.root / "before", finished.out)
        killed = finished.run_and_die(steps, *options)
        assert_the_group_agrees_with_the_files(finished, ["postop3m", "postop24m"], {})
        assert finished.run("--postop-session", "postop24m") == 0
        assert_the_group_agrees_with_the_files(finished, ["postop3m", "postop24m"], {})
        assert mask(finished.out).exists() == mask(finished.out, ending=TABLE).exists()
        if not killed:
            break
    assert steps > 30


class Person:
    """Works on a study at random, and remembers every correction that they made."""

    def __init__(self, study, seed):
        self.study, self.random = study, random.Random(seed)
        self.sessions, self.corrections, self.files = ["postop3m", "postop24m"], set(), {}

    def options(self):
        choices = [("--cavity-model", self.study.other_model), ("--one-cavity",), ("--segment-only",)]
        choices += [("--postop-session", self.random.choice(self.sessions))]
        return [word for words in choices if self.random.random() < 0.4 for word in words]

    def checksum(self, file):
        return checksum_on(file, self.study.scan("a", "preop" if "space-preop" in file.name else "postop3m"))

    def run(self):
        assert self.study.run(*self.options()) in ((0, 64) if self.corrections else (0,))

    def be_refused(self):
        assert self.study.run(
            *self.random.choice([("--postop-session", "nosuch"), ("--preop-session", "x", "--mem", "1")])
        )

    def be_killed(self):
        self.study.run_and_die(self.random.randrange(5, 50), *self.options())

    def add_or_replace_a_scan(self):
        self.study.add("a", session := self.random.choice(["postop2w", "postop3m", "postop1y", "preop"]))
        in_time = ["postop2w", "postop3m", "postop1y", "postop24m"]
        self.sessions = [name for name in in_time if name in (*self.sessions, session)]

    def edit_a_mask(self):
        masks = [mask(self.study.out, session, ending) for session in self.sessions for ending in (MASK, REMOVED)]
        untouched = [path for path in masks if not any(f.name.startswith(path.name[:-7]) for f in self.files)]
        if present := [path for path in untouched if path.exists()]:
            path, ending = self.random.choice(present), self.random.choice([None, None, ".voi"])
            if not ending:  # They may paint over their own earlier correction.
                self.corrections.discard(self.checksum(path))
            file = edit(path, self.random.randrange(20), ending)
            self.files[file] = self.checksum(file)
            self.corrections.add(self.files[file])

    def pass_a_copy_and_delete_it(self):
        self.study.run("--cavity-masks", copy := copied(self.study), *self.options())
        shutil.rmtree(copy)

    def pending(self):
        """The edits in the outputs or the review folder that no result was made from, by the name in the outputs."""
        out, self.files = self.study.out, {}
        for root in (out, out / "review"):
            for file in root.glob("sub-a/*/anat/sub-a*_label-resection_mask.[nv]*"):
                if read_sidecar(ours := out / file.relative_to(root)).get("VoxelChecksum") != self.checksum(file):
                    self.files[ours] = self.checksum(file)
        return self.files


@pytest.mark.parametrize("seed", range(8))
def test_no_sequence_of_runs_loses_an_edit_or_misleads_the_group(finished, seed):
    person = Person(finished, seed)
    acts = [person.run, person.edit_a_mask, person.pass_a_copy_and_delete_it] * 3
    acts += [person.be_refused, person.be_killed, person.be_killed, person.add_or_replace_a_scan]
    for act in (person.edit_a_mask, *person.random.sample(acts, len(acts)), person.run):
        act()
        present = {person.checksum(file) for file in finished.out.rglob("sub-a*_ses-*_label-resection_mask.[nv]*")}
        assert person.corrections <= present, act.__name__
        assert_the_group_agrees_with_the_files(finished, person.sessions, person.pending())
