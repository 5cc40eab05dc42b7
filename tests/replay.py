"""A study whose runs are real in all but the graph: that replays the demo patient's results, on a coarse grid."""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import nrrd
import numpy as np
from conftest import anat, dataset, job, put, scans

from resectionprep.bids import derivatives
from resectionprep.bids.settings import Settings
from resectionprep.cavity.supplied import checksum, read_mask_on
from resectionprep.data import DATA
from resectionprep.errors import UserError
from resectionprep.imaging.conform import Source
from resectionprep.imaging.masks import on_grid, volume_mm3
from resectionprep.imaging.volume import Volume
from resectionprep.remnants.table import read_table
from resectionprep.runner.engine import Runner
from resectionprep.system.files import sidecar_of, write_json
from resectionprep.system.tables import write_table


class Killed(BaseException):
    pass


def coarse(path):
    volume = Volume.load(path)
    return Volume(np.ascontiguousarray(volume.data[::5, ::5, ::5]), volume.affine @ np.diag([5, 5, 5, 1]))


class Replay:
    """Sessions differ in their scans and masks, as do the two models. Each table adds up to its session's mask."""

    def __init__(self, demo, root, monkeypatch):
        self.real, self.root, self.monkeypatch = demo / "out", root, monkeypatch
        self.bids, self.out = dataset(root / "bids"), root / "out"
        self.scans = {role: coarse(path) for role, path in scans(demo).items()}
        self.masks = {output: coarse(self._real(output)) for output in ("cavity", "removed")}
        self.status, self.during, self.plans = "pass", lambda: None, []
        self.other_model = shutil.copytree(DATA / "cavity", root / "model", copy_function=lambda a, b: put(Path(b), a))
        (self.other_model / "model.json").unlink()
        (self.other_model / "model.json").write_text((DATA / "cavity/model.json").read_text() + "\n")
        builder = SimpleNamespace(init_subject_wf=self._build, methods_text=lambda _: [])
        monkeypatch.setitem(sys.modules, "resectionprep.workflows.subject", builder)
        monkeypatch.setattr(Runner, "run", lambda _, jobs, listen: self._run(jobs))

    def add(self, subject, *sessions):
        """Add sessions, or give them other scans."""
        for session in sessions:
            scan, path = self.scans["preop" if session == "preop" else "postop"], self.scan(subject, session)
            put(path, scan.with_data(scan.data + len(self.plans) + sum(session.encode())))

    def scan(self, subject, session):
        return anat(self.bids, subject, session, "T1w.nii.gz")

    def run(self, *options, level="participant"):
        return job(self.bids, self.out, *options, level=level)

    def run_and_die(self, steps, *options):
        """As under SIGKILL, no file is renamed or removed after `steps` of those. Returns whether it came to that."""
        left = [steps]

        def dying(action):
            def act(path, *rest, **keywords):
                left[0] -= path.exists()
                if left[0] < 0:
                    raise Killed
                return action(path, *rest, **keywords)

            return act

        with self.monkeypatch.context() as patch:
            for name in ("replace", "unlink"):
                patch.setattr(Path, name, dying(getattr(Path, name)))
            try:
                self.run(*options)
            except Killed:
                return True
        return False

    def _real(self, output, session="postop"):
        return derivatives.path_of(self.real, "demo", session, output)

    def _build(self, plan, settings):
        self.plans.append(plan)
        return SimpleNamespace(name=plan.label, plan=plan, settings=settings)

    def _run(self, jobs):
        errors = {}
        for one in jobs:
            with tempfile.TemporaryDirectory() as work:
                try:
                    results = self._results(one.workflow.plan, one.workflow.settings, Path(work))
                    self.during()
                    one.finish({"out": results})
                except UserError as error:
                    errors[one.label] = error
        return errors

    def _mask(self, output, supplied, scan, settings):
        if supplied:
            return on_grid(read_mask_on(supplied, scan.path), Source.open(scan.path).grid)
        mask = self.masks[output].with_data(self.masks[output].data > 0)
        spared = sum(scan.session.encode()) % 23 + 30 * (settings.cavity_model != Settings.cavity_model)
        mask.data[tuple(np.argwhere(mask.data)[:spared].T)] = False
        return mask

    def _results(self, plan, settings, work):
        files = {}

        def save(session, output, content, facts):
            if "usable" in derivatives.OUTPUTS[output].get("needs", ()) and self.status != "pass":
                return
            path = derivatives.path_of(work, plan.label, session, output)
            place = path.relative_to(work)
            path = path.with_name(path.name.removesuffix(".gz"))
            if isinstance(content, Volume):
                put(path, content.with_data(content.data.astype(np.uint8)))
                facts = facts | {"VoxelChecksum": checksum(content)}
            else:
                write_table(content, path)
            write_json(sidecar_of(path), facts)
            files.update({str(place): path, str(sidecar_of(place)): sidecar_of(path)})

        for postop in plan.postops:
            session, cavity = postop.scan.session, self._mask("cavity", postop.cavity, postop.scan, settings)
            summary = json.loads(sidecar_of(self._real("cavity")).read_text())
            summary["Basis"] = ("user" if postop.cavity or postop.removed else "networks") + ", preop seen"
            summary["QC"] = {"Status": self.status, "Findings": []}
            summary |= {"VolumeMm3": round(volume_mm3(cavity), 1), "Notes": list(plan.notes)}
            save(session, "cavity", cavity, summary)
            if not postop.cavity:
                save(session, "views", cavity, summary)
            if settings.segment_only:
                continue
            table = read_table(self._real("volumes"))
            table["resected_mm3"] *= volume_mm3(cavity) / table["resected_mm3"].sum()
            save(session, "volumes", table, summary)
            save(session, "extent", read_table(self._real("extent")), summary)
            for output in ("remnant", "template_removed"):
                save(session, output, cavity, summary)
            if plan.preop:
                origin = {"Origin": "user" if postop.removed else "registration"}
                save(session, "removed", self._mask("removed", postop.removed, plan.preop, settings), summary | origin)
        if plan.preop and not settings.segment_only:
            save(plan.preop.session, "dseg", self.masks["removed"], {})
        (page := work / f"sub-{plan.label}.html").write_text("The report")
        return [*({} for _ in plan.postops), {page.name: page}, files]


def edit(path, number, ending=None):
    """Paint the `number`th voxel beside a mask, and save that in place or with another `ending`. Returns the file."""
    mask = Volume.load(path)
    mask.data[tuple(np.argwhere(np.roll(mask.data, 2, 1) > mask.data)[number])] = 1
    target = path.with_name(path.name.replace(".nii.gz", ending)) if ending else path
    if ending == ".seg.nrrd":  # As Slicer saves it: cropped, and in LPS.
        painted = np.argwhere(mask.data)
        part = mask.crop(tuple(map(slice, painted.min(0), painted.max(0) + 1)))
        lps = np.diag([-1, -1, 1, 1]) @ part.affine
        space = {"space": "left-posterior-superior", "space directions": lps[:3, :3].T, "space origin": lps[:3, 3]}
        nrrd.write(str(target), part.data.astype(np.uint8), space)
    else:  # A .voi is a compressed NIfTI.
        mask.save(path.with_name("saved.nii" if ending == ".nii" else "saved.nii.gz")).rename(target)
    return target
