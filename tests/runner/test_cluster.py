"""Jobs side by side, jobs that are killed, the limits that a job is given, and a real one-node SLURM."""

import configparser
import importlib
import itertools
import os
import pwd
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ants
import nibabel as nib
import numpy as np
import psutil
import pytest
from conftest import DOCS, MASK, anat, ball, command, dataset, facts, job, program, recipe, run, scans, truth, voxels
from packaging.requirements import Requirement

from resectionprep.bids.records import Record
from resectionprep.imaging import itk
from resectionprep.imaging.masks import dice
from resectionprep.imaging.volume import Grid
from resectionprep.system import resources

QUICK = ("--segment-only", "--ignore", "preop")


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_finished(out, label, demo):
    assert dice(voxels(anat(out, label, "postop", MASK)) > 0, voxels(truth(demo)) > 0) > 0.85
    assert Record(out, label).read()["Status"] == "done"
    assert not list(out.rglob(".partial*"))


def test_jobs_share_folders_and_a_killed_one_finishes_when_run_again(demo, tmp_path):
    bids, out, work = dataset(tmp_path / "bids", a=scans(demo), b=scans(demo)), tmp_path / "out", tmp_path / "work"
    words = (*QUICK, "-w", work, "--participant-label")
    jobs = [subprocess.Popen(command("resectionprep", bids, out, "participant", *words, label)) for label in "aab"]
    wait_for(lambda: list(work.glob("*/all/sub_b_wf/*/cavity_wf/find/_inputs.pklz")))
    jobs[2].kill()
    assert [process.wait() for process in jobs] == [0, 0, -9]
    assert_finished(out, "a", demo)
    assert not list(out.glob("sub-b*"))

    stage = out / "stages/sub-b/postop_postop_wf.scan_wf.align.zip"
    before = stage.stat().st_mtime_ns
    assert job(bids, out, *words, "b") == 0
    assert_finished(out, "b", demo)
    assert stage.stat().st_mtime_ns == before


def start_two_workers(demo, tmp_path, labels):
    """The job, and its workers once both are in the middle of a subject."""
    if os.process_cpu_count() < 2:
        pytest.skip("needs two cores")
    bids, scratch = dataset(tmp_path / "bids", **dict.fromkeys(labels, scans(demo))), tmp_path / "scratch"
    scratch.mkdir()
    words, given = command("resectionprep", bids, tmp_path / "out", "participant", *QUICK), {"TMPDIR": str(scratch)}
    process = psutil.Popen(
        words, env=os.environ | given | {"SLURM_CPUS_PER_TASK": "2"}, stderr=subprocess.PIPE, text=True
    )
    wait_for(lambda: len(list(scratch.glob("*/*/*/all/*/*/scan_wf/align"))) == 2)
    return process, [child for child in process.children() if "spawn_main" in " ".join(child.cmdline())]


def test_subjects_run_side_by_side_and_a_workers_death_costs_one(demo, tmp_path):
    process, workers = start_two_workers(demo, tmp_path, "abc")
    workers[0].kill()
    log = process.communicate()[1]
    (failed,) = re.findall(r"1 of 3 subjects failed: ([ab])\n$", log)
    assert (process.returncode, "ended from outside" in Record(tmp_path / "out", failed).read()["Error"]) == (1, True)
    for label in {*"abc"} - {failed}:
        assert_finished(tmp_path / "out", label, demo)
        assert f"sub-{label} ses-postop: right cavity" in log
    assert not list((tmp_path / "scratch").glob("resectionprep-*"))


def test_a_stopped_job_leaves_no_worker_and_no_head_behind(demo, tmp_path):
    process, workers = start_two_workers(demo, tmp_path, "ab")
    process.terminate()
    assert (process.wait(30), psutil.wait_procs(workers, 10)[1]) == (130, [])
    assert not list((tmp_path / "scratch").glob("resectionprep-*"))


def test_multiproc_runs_the_graph_in_workers(demo, tmp_path):
    (tmp_path / "local.yml").write_text("plugin: MultiProc")
    done = run("resectionprep", demo / "bids", "out", "participant", *QUICK, "--use-plugin", "local.yml", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert_finished(tmp_path / "out", "demo", demo)


PUBLISH_AND_DIE = """
import os, sys
from pathlib import Path
from resectionprep.bids.records import Record
out, text, left = Path(sys.argv[1]), Path(sys.argv[2]), [int(sys.argv[3])]
def die(event, _):
    left[0] -= event in ("os.rename", "os.remove", "shutil.copyfile")
    if left[0] < 0:
        os._exit(9)
sys.addaudithook(die)
names = ("sub-a.html", "sub-a/mask", "sub-a/table")
Record(out, "a").publish({out / name: text for name in names}, [], {"Fingerprint": text.name})
"""


def test_a_kill_at_any_step_of_saving_never_mixes_old_and_new(tmp_path):
    for version in ("old", "new"):
        (tmp_path / version).write_text(version)
    out = tmp_path / "out"
    record, files = Record(out, "a"), [out / name for name in ("sub-a.html", "sub-a/mask", "sub-a/table")]
    for step in itertools.count():
        record.publish(dict.fromkeys(files, tmp_path / "old"), [], {"Fingerprint": "old"})
        assert not list(out.rglob(".partial*[lke]"))
        words = [sys.executable, "-c", PUBLISH_AND_DIE, out, tmp_path / "new", str(step)]
        code = subprocess.run(words, check=False).returncode
        present = [path.read_text() for path in files if path.exists()]
        assert len(set(present)) <= 1
        assert len(present) == 3 or not record.page.exists()
        assert all(present == [version] * 3 for version in ("old", "new") if record.is_current(version))
        if code != 9:
            break
    assert (code, step > 8, record.is_current("new")) == (0, True, True)


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/job/step", {"job/cpu.max": "150000 100000", "job/step/cpu.max": "max 100000", "job/memory.max": 2**30}),
        (
            "3:cpu,cpuacct:/job\n2:memory:/job",
            {
                "cpu,cpuacct/job/cpu.cfs_quota_us": 100000,
                "cpu,cpuacct/job/cpu.cfs_period_us": 100000,
                "memory/job/memory.limit_in_bytes": 2**30,
            },
        ),
    ],
)
def test_cgroups_and_slurm_limit_the_job(tmp_path, monkeypatch, groups, files):
    for name, content in (files | {"own": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(content))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(resources, "CGROUPS", tmp_path)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "4")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "512")
    assert (resources.available_cores(), resources.available_memory_gb()) == (4, 2)
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "6")
    assert (resources.available_cores(), resources.available_memory_gb()) == (4, 3)
    monkeypatch.setattr(resources, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "4096")
    assert (resources.available_cores(), resources.available_memory_gb()) == (1, 1)


@pytest.mark.parametrize("name", ["1234[7].server", "a,b"])
def test_ants_works_in_any_temporary_folder(tmp_path, monkeypatch, name):
    (scratch := tmp_path / name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    grid, shift = Grid((32, 32, 32), np.diag([2.0, 2, 2, 1])), [4, 0, 0]
    fixed, moving = (ball(grid, centre, 12).smoothed(3) for centre in ([28, 30, 34], [32, 30, 34]))
    found = itk.register_linear(fixed, moving, "Translation", aff_metric="meansquares")
    np.testing.assert_allclose(found[:3, 3], shift, atol=0.5)
    forward, _ = itk.register_syn(fixed, moving, None, syn_metric="meansquares", reg_iterations=(20, 10))
    assert forward.data[14, 15, 17, 0] > 2
    ants.write_transform(ants.create_ants_transform(translation=[-4, 0, 0]), str(saved := scratch / "shift.h5"))
    np.testing.assert_allclose(itk.apply_transform(fixed, moving, saved).data, fixed.data, atol=0.01)
    assert (list(scratch.iterdir()), tempfile.gettempdir()) == ([saved], str(scratch))


@pytest.mark.slow
def test_tensorflow_starts_without_a_word():
    environment = {key: value for key, value in os.environ.items() if key != "TF_CPP_MIN_LOG_LEVEL"}
    script = "import resectionprep, keras, sys; print(int(keras.ops.sum([1, 2])), file=sys.stderr)"
    environment["TF_ENABLE_ONEDNN_OPTS"] = "1"  # It is announced on any processor.
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("", "3\n")


def test_too_little_memory_is_said_before_work_starts(demo, tmp_path, caplog):
    assert job(demo / "bids", tmp_path / "out", "--mem", "1G") == 64
    assert "GB of memory; this job has 1.0" in caplog.text


SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
SlurmUser={user}
SlurmdUser={user}
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
MailProg=/bin/true
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8192
PartitionName=all Nodes=ALL Default=YES
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    """The environment of a private cluster of one node, on loopback."""
    munged, *daemons = map(program, ("munged", "slurmctld", "slurmd"))
    folder = tmp_path_factory.mktemp("slurm")
    values = {"host": socket.gethostname().split(".")[0], "ports": (free_port(), free_port()), "folder": folder}
    (folder / "slurm.conf").write_text(SLURM_CONF.format(user=pwd.getpwuid(os.getuid()).pw_name, **values))
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    environment = {key: value for key, value in os.environ.items() if not key.startswith("SLURM")}
    environment |= {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
    running = [subprocess.Popen([munged, "-Ff", *(f"--{key}={folder}/munge.{end}" for key, end in files.items())])]
    try:
        wait_for((folder / "munge.socket").exists, 30)
        running += [subprocess.Popen([daemon, "-D"], env=environment) for daemon in daemons]
        wait_for(
            lambda: b"idle\n" in subprocess.run(["sinfo", "-ho", "%t"], env=environment, capture_output=True).stdout, 60
        )
        yield environment
    finally:
        for process in reversed(running):
            process.terminate()
            process.wait()


def test_the_manuals_array_job(slurm, demo, tmp_path):
    bids, out = dataset(tmp_path / "bids", a=scans(demo), b=scans(demo)), tmp_path / "out"
    (tmp_path / "subject.sh").write_text(recipe("cluster.md", "An array job"))
    words = ["sbatch", "--wait", "--array=0-1", "subject.sh", *QUICK]
    done = subprocess.run(words, cwd=tmp_path, env=slurm | {"BIDS": str(bids), "OUT": str(out)}, check=False)
    assert done.returncode == 0, [path.read_text() for path in tmp_path.glob("slurm-*.out")]
    for label in "ab":
        assert_finished(out, label, demo)
    # On one thread, with the same seed, results are identical.
    first, second = (nib.load(anat(out, label, "postop", "label-resection_probseg.nii.gz")) for label in "ab")
    assert (first.get_fdata() == second.get_fdata()).all()
    assert facts(out, "a")["QC"] == facts(out, "b")["QC"]


def test_the_manuals_plugin_file(slurm, demo, tmp_path):
    (tmp_path / "slurm.yml").write_text(recipe("cluster.md", "Nipype's SLURM plugin"))
    words = (demo / "bids", "out", "participant", *QUICK, "--use-plugin", "slurm.yml")
    refused = run("resectionprep", *words, cwd=tmp_path, env=slurm)
    assert (refused.returncode, "needs -w" in refused.stderr) == (64, True)
    done = run("resectionprep", *words, "-w", "work", cwd=tmp_path, env=slurm)
    assert done.returncode == 0, done.stderr
    assert_finished(tmp_path / "out", "demo", demo)
    listed = subprocess.check_output(["squeue", "-ht", "completed", "-o", "%j"], env=slurm, text=True)
    assert {"align", "find", "unet_axial"} <= set(re.findall(r"\w+", listed))


def test_the_image_pins_every_dependency():
    root = DOCS.parent
    pins = dict(line.split("==") for line in (root / "container/requirements.txt").read_text().splitlines())
    config = configparser.ConfigParser()
    config.read(root / "setup.cfg")
    for needed in map(Requirement, config["options"]["install_requires"].split()):
        assert pins[needed.name] in needed.specifier


def test_the_images_recipe_imports_what_exists():
    imports = re.findall(
        r"^from (resectionprep\S*) import (\w+)$", (DOCS.parent / "container/prepare.sh").read_text(), re.M
    )
    assert [hasattr(importlib.import_module(module), name) for module, name in imports] == [True, True]


@pytest.mark.slow
def test_interpolation_is_compiled_where_nothing_can_be_kept(tmp_path):
    """As in a read-only image with no home folder."""
    shutil.copy(DOCS.parent / "resectionprep/imaging/kernels.py", tmp_path)
    (tmp_path / "__pycache__").touch()
    script = "import kernels; print(len(kernels.linear_on_grid.signatures), kernels.linear_on_grid.stats.cache_path)"
    words, environment = [sys.executable, "-c", script], {"HOME": os.devnull}
    assert subprocess.check_output(words, cwd=tmp_path, env=environment, text=True) == "1 None\n"
