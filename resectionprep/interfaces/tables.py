"""Stages that make the tables."""

import numpy as np
from nipype.interfaces.base import traits

from resectionprep.errors import UserError
from resectionprep.imaging.conform import Source
from resectionprep.imaging.masks import volume_mm3
from resectionprep.imaging.volume import Volume
from resectionprep.interfaces.base import Given, Inputs, Outputs, Stage
from resectionprep.interfaces.registration import SeededInputs
from resectionprep.interfaces.traits import Affine, AnyFile, Image, Labels, Result, Table, Transforms, View
from resectionprep.remnants import contacts, surgical
from resectionprep.remnants.atlas import Atlas, atlas_volumes, to_drawn_atlas
from resectionprep.remnants.coverage import Gaps, known_volumes
from resectionprep.remnants.disconnection import disconnected
from resectionprep.remnants.electrodes import Electrodes
from resectionprep.remnants.intervals import with_intervals
from resectionprep.remnants.table import blank_table, label_volumes, remnant_table
from resectionprep.targets.contact_groups import group_table


class _TableInputs(Inputs):
    labels = Labels("the regions before surgery")
    removed = Labels("the removed tissue, on their grid")
    to_template = Affine("the labelled scan's affine to the template")
    result = Result("the session's result, from Assess; unless it is usable, what was removed is n/a")


def _gaps(brain: Volume, given: Given) -> Gaps:
    return Gaps.of(brain, given.view, None if given.to_preop is None else given.postop_view.moved(given.to_preop))


class Tabulate(Stage):
    """Count each DKT region's volume before surgery, and how much of it was removed."""

    activity = "Measuring the regions"

    class input_spec(_TableInputs):
        view = View("the labelled scan's field of view")
        to_preop = Affine("from Rigid, if that is a pre-op scan", optional=True)
        postop_view = View("the post-op scan's field of view, if so", optional=True)
        session = traits.Str("postop", usedefault=True, desc="the session's label, for the run's events")

    class output_spec(Outputs):
        table = Table("the remnant table")

    def compute(self, given: Given) -> dict:
        volumes, unassigned_mm3 = label_volumes(given.labels, given.removed)
        gaps = _gaps(given.labels, given).by_label(given.labels, given.to_template)
        table = remnant_table(known_volumes(volumes, gaps), unassigned_mm3, given.result)
        return {"table": with_intervals(table, given.labels, given.removed, given.result)}


class TabulateAtlas(Stage):
    """Make the remnant table of a user's atlas. One that is missing or does not fit gives a table of n/a."""

    class input_spec(Tabulate.input_spec):
        atlas = AnyFile("labels, a mask, or probability maps", optional=True)
        names = AnyFile("the TSV beside it", optional=True)
        t1w = AnyFile("the labelled scan's own file")
        brain = Labels("its brain mask")
        template_warp = Transforms("its registration to the template, if the atlas lies there", optional=True)

    class output_spec(Tabulate.output_spec):
        result = Result("the result, with a note if the atlas does not fit")

    def compute(self, given: Given) -> dict:
        if given.atlas is None:
            return {"table": blank_table(given.result, ()), "result": given.result}
        atlas, gaps = Atlas.open(given.atlas), _gaps(given.brain, given)
        try:
            to_atlas = given.template_warp or to_drawn_atlas(atlas, Source.open(given.t1w))
            volumes, outside_mm3 = atlas_volumes(atlas, given.brain, given.removed, to_atlas, gaps)
        except UserError as error:
            cause = str(error).replace(str(given.atlas), "the atlas").replace(given.t1w.name, "the pre-op scan")
            noted = given.result.with_notes(f"The table of atlas {atlas.name} is n/a: {cause}")
            return {"table": blank_table(noted, atlas.regions), "result": noted}
        return {"table": remnant_table(volumes, outside_mm3, given.result, atlas.regions), "result": given.result}


class SurgicalMeasures(Stage):
    """Measure what outcome studies ask about: lobes, the parts of the hippocampus, lengths, and disconnection."""

    class input_spec(_TableInputs):
        table = Table("the remnant table")

    class output_spec(Outputs):
        surgical = Table("volumes of the temporal pole, the parts of the hippocampus, and the lobes")
        extent = Table("how far the resection reaches")
        cut_off = Labels("tissue that remains, but is cut off from the brain")

    def compute(self, given: Given) -> dict:
        cut_off = disconnected(given.labels, given.removed)
        halves = surgical.hemispheres(given.labels, given.removed, cut_off, given.to_template, given.table)
        extent = surgical.extent_table(halves, given.table, volume_mm3(cut_off), given.to_template, given.result)
        return {"surgical": surgical.surgical_table(halves, given.result), "extent": extent, "cut_off": cut_off}


class LocateContacts(Stage):
    """Find each iEEG contact's region, and its distance from the removed tissue."""

    heavy = True

    class input_spec(_TableInputs, SeededInputs):
        electrodes = traits.List(traits.Instance(Electrodes), mandatory=True, desc="the subject's tables of contacts")
        t1w = AnyFile("the labelled scan's own file")
        image = Image("that scan, from Standardise")
        template_warp = Transforms("its registration to the template, for contacts that lie there", optional=True)
        postop_t1w = AnyFile("the post-op scan's own file")
        warp = Transforms("from MaskedSyN, if the labelled scan is a pre-op one", optional=True)

    class output_spec(Outputs):
        contacts = Table("a row for each contact")
        groups = Table("a row for each group that the user's columns mark")
        result = Result("the result, with a note for each table of contacts that was refused")

    def compute(self, given: Given) -> dict:
        known: dict = {given.t1w.resolve(): np.asarray}
        known |= {given.postop_t1w.resolve(): given.warp.to_moving} if given.warp else {}
        anatomy = contacts.Anatomy(given.image, given.to_template, known, given.template_warp, given.seed)
        result, removed = given.result, given.removed if given.result.usable else None
        table, refusals = contacts.contact_table(tuple(given.electrodes), anatomy, given.labels, removed)
        marks, verdict = table.drop(columns=contacts.COLUMNS), {"status": result.status, "basis": result.basis}
        return {
            "contacts": table[contacts.COLUMNS].assign(**verdict).join(marks.replace("", None)),
            "groups": group_table(table, marks).assign(**verdict),
            "result": result.with_notes(*refusals),
        }
