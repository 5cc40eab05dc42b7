"""Work and output folders as clusters give them."""

import errno
import fcntl

import pytest
from filelock import Timeout
from nipype import Function, Workflow

from resectionprep.bids.records import Record
from resectionprep.cli.run import build_parser
from resectionprep.runner.engine import Job, Runner
from resectionprep.system.files import locked, without_folders
from resectionprep.workflows.base import LAST_NODE, Node


def now():
    import time

    return time.time()


def run_graph(work_dir):
    graph, results = Workflow("graph"), []
    graph.add_nodes([Node(Function(function=now), LAST_NODE)])
    assert (
        Runner(work_dir, 4, "Linear", {}).run([Job("a", graph, lambda outputs: results.append(outputs["out"]))]) == {}
    )
    return results[0]


def test_a_file_system_without_locks_still_keeps_jobs_apart(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    assert run_graph(tmp_path / "work")
    Record(tmp_path, "a").fail("Why")
    assert Record(tmp_path, "a").read()["Error"] == "Why"
    with locked(tmp_path / "a.lock"), pytest.raises(Timeout), locked(tmp_path / "a.lock", blocking=False):
        pass


def test_a_work_folder_with_brackets_and_a_comma_is_reused(tmp_path):
    assert run_graph(tmp_path / "1234[5].node,a") == run_graph(tmp_path / "1234[5].node,a")


def test_an_unset_variable_never_stands_for_the_current_folder(capsys):
    assert build_parser().parse_args(["bids", "out", "participant", "-w", ""]).work_dir is None
    with pytest.raises(SystemExit, match="64"):
        build_parser().parse_args(["bids", "", "participant"])
    assert "the folder's name is empty" in capsys.readouterr().err


def test_shared_messages_lose_their_folders(tmp_path):
    (folder := tmp_path / "Jane Doe").mkdir()
    message = f"{folder}/a.nii and '{folder}/b c.nii' are n/a / not in sub-*/anat."
    assert without_folders(message) == "a.nii and 'b c.nii' are n/a / not in sub-*/anat."
