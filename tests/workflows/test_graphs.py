"""The graphs that generated BIDS trees lead to. Nothing is run."""

from copy import deepcopy

import pytest
from conftest import MASK, anat, ball, dataset, put
from nipype.interfaces.base import isdefined
from nipype.pipeline.engine.utils import generate_expanded_graph

from resectionprep.bids.dataset import Selection, find_subject
from resectionprep.bids.derivatives import OUTPUTS
from resectionprep.bids.plan import Planner
from resectionprep.bids.settings import Settings
from resectionprep.data import MNI
from resectionprep.imaging.template import HEAD, shipped_template
from resectionprep.registration import mni
from resectionprep.runner import kept
from resectionprep.workflows.base import methods_text
from resectionprep.workflows.subject import init_subject_wf

CAVITY = {"cavity", "probability", "views"}
TABLES = {"remnant", "volumes", "surgical", "extent", "nodes", "node_volumes", "template_removed"}
PAIRED = {"dseg", "brain", "grey", "removed", "cut_off", "remnant_preop", "nodes_preop", "to_postop", "to_preop"}
PAIRED |= {"template_cavity"}


@pytest.fixture
def build(tmp_path):
    def graph(*sessions, **options):
        scan = shipped_template().head
        bids = dataset(tmp_path / "bids", a={name: scan.with_data(scan.data + n) for n, name in enumerate(sessions)})
        settings, selection = (
            Settings(tmp_path / "out", **options),
            Selection(surgery_table=options.get("surgery_table")),
        )
        workflow = init_subject_wf(Planner(settings, (bids,)).plan(find_subject(bids, "a", selection)), settings)
        flat = generate_expanded_graph(deepcopy(workflow._create_flat_graph()))
        for node in flat:
            wired = {field for *_, links in flat.in_edges(node, data=True) for _, field in links["connect"]}
            needed = node.inputs.trait_names(mandatory=True)
            assert all(name in wired or isdefined(getattr(node.inputs, name)) for name in needed), node
        return flat, " ".join(methods_text(workflow))

    return graph


def saved(graph):
    return {node.inputs.output for node in graph if node.name.startswith("export_") and node.name != "export_slices"}


def names(graph):
    return [node.name for node in graph]


@pytest.mark.parametrize(
    ("sessions", "options", "outputs", "words"),
    [
        (("preop", "postop"), {}, CAVITY | TABLES | PAIRED, "SyN with the cavity masked"),
        (("postop",), {}, CAVITY | TABLES, "mirrored other hemisphere"),
        (("preop", "postop"), {"segment_only": True}, CAVITY, "two-of-three vote"),
    ],
)
def test_each_kind_of_run_saves_its_outputs_and_describes_its_steps(build, sessions, options, outputs, words):
    graph, methods = build(*sessions, **options)
    assert saved(graph) == outputs
    assert methods.count(words) == 1
    assert ("SyN with" in methods) == ("syn" in names(graph))


def test_the_preop_scan_is_processed_once_for_several_sessions(build):
    graph, _ = build("preop", "postop3m", "postop+1y", "postop2y")
    assert [names(graph).count(name) for name in ("parcellate", "syn", "unet_axial")] == [1, 2, 3]


def test_a_supplied_mask_takes_the_networks_place(build, tmp_path):
    put(anat(tmp_path / "masks", "a", "postop", MASK), ball(HEAD, [-40, 0, -20], 10))
    graph, methods = build("postop", cavity_masks=tmp_path / "masks")
    assert ("find" in names(graph), "views" in saved(graph), "the user supplied" in methods) == (False, False, True)


def test_every_declared_output_is_made_by_some_run(build, tmp_path, monkeypatch):
    monkeypatch.setenv("TEMPLATEFLOW_HOME", str(tmp_path))
    put(tmp_path / f"tpl-{MNI}/tpl-{MNI}_res-01_T1w.nii.gz", ball(mni.GRID, [0, 0, 0], 50))
    (contacts := tmp_path / "bids/sub-a/ses-implant/ieeg/sub-a_ses-implant_electrodes.tsv").parent.mkdir(parents=True)
    contacts.touch()
    options = {"output_spaces": (MNI,), "reference_image": put(tmp_path / "b0.nii", shipped_template().head)}
    options |= {"target": (("lesion", put(tmp_path / f"space-{MNI}.nii", ball(HEAD, [-40, 0, -20], 10))),)}
    options |= {"tracts": (tmp_path / "uncinate.tck",)}
    options["tracts"][0].touch()
    made = saved(build("postop", **options)[0]) | saved(build("preop", "postop", **options)[0])
    (surgery := tmp_path / "surgery.csv").write_text("participant_id,surgery_date\na,2020-02-01\na,2020-04-01")
    times = "session_id\tacq_time\nses-preop\t2020-01-01\nses-postop\t2020-03-01\nses-again\t2020-05-01"
    (tmp_path / "bids/sub-a/sub-a_sessions.tsv").write_text(times)
    made |= saved(build("preop", "postop", "again", surgery_table=surgery)[0])
    assert made == set(OUTPUTS) - {"connectome"}  # Its node decides whether there is one.


def test_an_option_changes_the_checksums_of_the_stages_after_it_alone(build):
    first, second = (
        {
            node.fullname: checksum
            for node, checksum in kept.add_checksums(graph).items()
            if getattr(node.interface, "kept", 0)
        }
        for graph, _ in (build("preop", "postop"), build("preop", "postop", one_cavity=True))
    )
    changed = {name.partition("postop_postop_wf.")[2] for name in first if first[name] != second[name]}
    assert (len(first), changed) == (8, {"cavity_wf.components", "syn"})
