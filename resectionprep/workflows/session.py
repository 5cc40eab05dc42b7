"""One post-op session, from its scan to its tables and its part of the report."""

from resectionprep.dataset import Scan
from resectionprep.interfaces.cavity import SuppliedMask
from resectionprep.interfaces.outputs import SessionReport
from resectionprep.interfaces.parcellation import Restore
from resectionprep.interfaces.registration import ComparePair, Rigid, SyN
from resectionprep.interfaces.remnants import Assess, Intersect, RemovedTissue, Tabulate, TabulateAtlas
from resectionprep.plan import Plan, Postop
from resectionprep.settings import Settings
from resectionprep.workflows.anatomy import engine, init_anatomy_wf
from resectionprep.workflows.base import Port, Workflow, outputs
from resectionprep.workflows.cavity import init_cavity_wf
from resectionprep.workflows.outputs import Saver
from resectionprep.workflows.scan import init_scan_wf

_SUPPLIED = "Resection masks supplied by the user took the place of the networks'."
_SEEN = """
The pre-operative scan was registered to the post-operative one with ANTs [@ants], rigidly and then by SyN with
the cavity masked out of the cost [@masking] and filled from the pre-operative scan. The cavity was carried to
the pre-operative scan, where resected and remnant volumes were counted.
"""
_ESTIMATED = """
Without a pre-operative scan, the missing anatomy was estimated by filling the cavity from the mirrored other
hemisphere, registered with ANTs [@ants], and volumes were counted on the post-operative scan.
"""
PREOP_INPUTS = ("image", "to_template", "measures", "earlier", "labels", "brain", "warp")


class _Session:
    """The wiring of one session. Each method adds a stage and leaves its ports for the next."""

    def __init__(self, postop: Postop, plan: Plan, settings: Settings):
        self.postop, self.plan, self.settings = postop, plan, settings
        self.workflow = Workflow(f"postop_{postop.scan.session}_wf".replace("+", "_"), PREOP_INPUTS)
        self.before = self.workflow.given(*PREOP_INPUTS)
        scan = self.workflow.add(init_scan_wf(postop.scan.path, "postop"))
        self.image, self.to_template = (scan, "image"), (scan, "to_template")
        self.measures: list[Port] = [(scan, "measures")]
        self.results: dict[str, Port] = {}
        if postop.cavity or postop.removed:
            self.workflow.paragraphs.append(_SUPPLIED)

    def find_cavity(self) -> None:
        add, source, pair = self.workflow.add, self.postop.scan.path, {}
        if self.plan.preop:
            pair = {"preop": self.before["image"]}
            rigid = add(
                Rigid(), "rigid", postop=self.image, postop_to_template=self.to_template,
                preop_to_template=self.before["to_template"], seed=self.settings.random_seed, **pair,
            )  # fmt: skip
            pair["to_preop"] = (rigid, "to_preop")
        if self.postop.cavity:
            cavity = add(
                SuppliedMask(),
                "supplied",
                given=self.postop.cavity,
                source=source,
                to_template=self.to_template,
            )
        else:
            finder = init_cavity_wf(source, self.settings.cavity_model, paired=bool(pair))
            cavity = add(finder, image=self.image, to_template=self.to_template, **pair)
            self.results["views"] = (cavity, "views")
        self.results |= {"cavity": (cavity, "mask"), "probability": (cavity, "probability")}
        self.measures.append((cavity, "measures"))
        self.scans = {
            "postop": self.image,
            "to_template": self.to_template,
            "cavity": (cavity, "mask"),
            **pair,
        }
        if pair:
            compare = add(ComparePair(), "compare_pair", earlier=self.before["earlier"], **self.scans)
            self.measures += [self.before["measures"], (compare, "measures")]

    def remove_seen(self, preop: Scan) -> None:
        add, cavity, labels = self.workflow.add, self.results["cavity"], self.before["labels"]
        syn = add(SyN(), "syn", **self.scans)
        self.warp = (syn, "warp")
        if self.postop.removed:
            to_template = self.before["to_template"]
            removed = add(
                SuppliedMask(),
                "removed",
                given=self.postop.removed,
                source=preop.path,
                to_template=to_template,
            )
        else:
            removed = add(
                RemovedTissue(),
                "removed",
                cavity=cavity,
                warp=self.warp,
                postop=self.image,
                preop=self.before["image"],
                labels=labels,
                earlier=self.before["earlier"],
            )
        self.anatomy, self.removed = self.before, (removed, "mask")
        intersect = add(Intersect(), "intersect", labels=labels, removed=self.removed, cavity=cavity, warp=self.warp)
        self.results |= {"removed": self.removed} | outputs(intersect, "remnant", "remnant_preop")
        self.results |= outputs(syn, "to_postop", "to_preop")
        self.measures += [(syn, "measures"), (intersect, "measures")]
        self.workflow.paragraphs.append(_SEEN)

    def remove_estimated(self) -> None:
        add, cavity = self.workflow.add, self.results["cavity"]
        restored = add(Restore(), "restore", image=self.image, cavity=cavity, to_template=self.to_template)
        anatomy = init_anatomy_wf(self.postop.scan.path, self.plan, self.settings)
        add(anatomy, image=(restored, "image"), to_template=self.to_template)
        self.anatomy, self.removed = (
            outputs(anatomy, "labels", "brain", "warp") | {"image": (restored, "image")},
            cavity,
        )
        intersect = add(Intersect(), "intersect", labels=(anatomy, "labels"), removed=cavity, cavity=cavity)
        self.results["remnant"] = (intersect, "remnant")
        self.measures.append((intersect, "measures"))
        self.workflow.paragraphs.append(_ESTIMATED)

    def assess(self) -> Port:
        basis = "user" if self.postop.cavity or self.postop.removed else "networks"
        if not self.settings.segment_only:
            basis += ", preop seen" if self.plan.preop else ", preop estimated"
        assess = self.workflow.add(
            Assess(), "assess", image=self.image, cavity=self.results["cavity"], to_template=self.to_template,
            measures=self.workflow.gather("measures", self.measures), basis=basis, removed=self.results.get("removed"),
        )  # fmt: skip
        return assess, "summary"

    def tabulate(self, summary: Port, saver: Saver) -> None:
        add, common = self.workflow.add, {"removed": self.removed, "summary": summary}
        table = add(Tabulate(), "tabulate", labels=self.anatomy["labels"], image=self.anatomy["image"], **common)
        self.results["volumes"] = (table, "table")
        for atlas in self.plan.atlases:
            table = add(
                TabulateAtlas(), f"tabulate_{atlas.name}", files=[str(path) for path in atlas.files],
                brain=self.anatomy["brain"], warp=self.anatomy["warp"] if atlas.in_template else None, **common,
            )  # fmt: skip
            saver.save("volumes", (table, "table"), seg=atlas.name, Atlas=atlas.files[0].name)

    def report(self, summary: Port) -> Port:
        scans = {"Post-op": self.postop.scan, "Pre-op": self.plan.preop}
        inputs = [
            f"{role} scan: {scan.path.name}" + f" (chosen from {scan.candidates})" * (scan.candidates > 1)
            for role, scan in scans.items() if scan
        ]  # fmt: skip
        inputs += [f"Supplied mask: {mask.name}" for mask in (self.postop.cavity, self.postop.removed) if mask]
        pair = {}
        if "removed" in self.results:
            pair = {
                "preop": self.before["image"],
                "labels": self.before["labels"],
                "removed": self.removed,
                "warp": self.warp,
            }
        section = self.workflow.add(
            SessionReport(), "report", session=self.postop.scan.session, summary=summary, inputs=inputs,
            postop=self.image, cavity=self.results["cavity"], to_template=self.to_template,
            table=self.results.get("volumes"), **pair,
        )  # fmt: skip
        return section, "section"


def init_session_wf(postop: Postop, plan: Plan, settings: Settings) -> Workflow:
    """Everything for one post-op scan.

    Inputs: `PREOP_INPUTS`, the results of the pre-op scan if there is one.
    Outputs: the named `files` to publish, the `summary`, and the report's `section`.
    """
    session = _Session(postop, plan, settings)
    session.find_cavity()
    if plan.preop and not settings.segment_only:
        session.remove_seen(plan.preop)
    elif not settings.segment_only:
        session.remove_estimated()
    workflow, summary = session.workflow, session.assess()
    saver = Saver(workflow, settings.bids_dir, postop.scan.path, plan.preop.path if plan.preop else None, summary)
    if not settings.segment_only:
        session.tabulate(summary, saver)
    facts = {
        "removed": {"Origin": "user" if postop.removed else "registration"},
        "volumes": {"Parcellation": engine(plan, settings)},
    }
    for output, port in session.results.items():
        saver.save(output, port, None, **facts.get(output, {}))
    return workflow.returns(
        files=workflow.gather("files", saver.files), summary=summary, section=session.report(summary)
    )
