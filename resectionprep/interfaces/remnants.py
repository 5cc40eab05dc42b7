"""Stages that work out what was removed, and what is left."""

from pathlib import Path

import numpy as np

from resectionprep.imaging.masks import on_grid
from resectionprep.imaging.preparation import with_dark_fluid
from resectionprep.interfaces.base import Given, Inputs, Outputs, Stage
from resectionprep.interfaces.registration import CavityInputs
from resectionprep.interfaces.traits import Image, Labels, Table, Transforms, View
from resectionprep.remnants import removal
from resectionprep.remnants.nodes import node_image, node_table
from resectionprep.system.tables import write_table


class RemovedTissue(Stage):
    """Warp the cavity to the pre-op scan, and leave out what was no tissue before surgery either."""

    activity = "Tracing what was removed"

    class input_spec(CavityInputs):
        preop = Image("the pre-op T1w, from Standardise")
        warp = Transforms("from MaskedSyN; or for an estimated pre-op scan, the collapse from FillCavity")
        labels = Labels("the regions of the pre-op scan")
        earlier = Labels("from EarlierCavity", optional=True)
        lesion = Labels("from EarlierCavity", optional=True)

    class output_spec(Outputs):
        mask = Labels("the removed tissue, on the grid of the labels")

    def compute(self, given: Given) -> dict:
        postop, nothing = (
            with_dark_fluid(given.postop, given.to_template),
            given.labels.with_data(0 * given.labels.data),
        )
        preop = with_dark_fluid(given.preop, given.to_template @ np.linalg.inv(given.warp.linear))
        before = given.labels, given.earlier or nothing, given.lesion or nothing
        return {"mask": removal.removed_tissue(given.cavity, given.warp, postop, preop, *before)}


class Intersect(Stage):
    """Take the removed tissue out of the DKT regions."""

    class input_spec(Inputs):
        labels = Labels("the regions of the labelled scan")
        removed = Labels("the removed tissue, on that scan")
        warp = Transforms("from MaskedSyN or FillCavity; the next two are then needed", optional=True)
        cavity = Labels("the cavity, on the post-op scan", optional=True)
        postop_view = View("the post-op scan's field of view", optional=True)

    class output_spec(Outputs):
        remnant = Labels("what is left of the regions, on the post-op scan")
        remnant_preop = Labels("the same on the labelled scan")

    def compute(self, given: Given) -> dict:
        removed = on_grid(given.removed, given.labels.grid)
        after = left = given.labels.with_data(given.labels.data * (removed.data == 0))
        if given.warp:
            after = given.postop_view.cleared(removal.labels_after(left, given.warp, given.cavity))
        return {"remnant": after, "remnant_preop": left}


class ConnectomeNodes(Stage):
    """Number the grey-matter regions 1 to 78, as connectome tools take them."""

    class input_spec(Inputs):
        labels = Labels("DKT regions, whole or what is left of them")
        labels_preop = Labels("what is left of them, on the labelled scan", optional=True)
        table = Table("the remnant table, by which slivers of nodes are dropped", optional=True)

    class output_spec(Outputs):
        nodes = Labels("labels as nodes")
        nodes_preop = Labels("labels_preop as nodes")
        node_volumes = Table("what was removed of each node")

    def compute(self, given: Given) -> dict:
        if given.table is None:
            return {"nodes": node_image(given.labels)}
        nodes = node_table(given.table)
        return {
            "nodes": node_image(given.labels, nodes),
            "nodes_preop": given.labels_preop and node_image(given.labels_preop, nodes),
            "node_volumes": write_table(nodes, Path("nodes.tsv"), digits=5),
        }
