"""Stages that draw the reports."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
from nipype.interfaces.base import File, traits

from resectionprep.bids import derivatives
from resectionprep.interfaces.base import Given, Inputs, Outputs, Stage
from resectionprep.interfaces.registration import CavityInputs
from resectionprep.interfaces.traits import AnyFile, Image, Labels, Result, Table, Transforms, files
from resectionprep.remnants.table import read_table
from resectionprep.reports import page, pictures, slices
from resectionprep.reports.content import section_content
from resectionprep.reports.extras import listings
from resectionprep.reports.pdf import write_pdf
from resectionprep.reports.planes import Views
from resectionprep.system.files import write_json, write_text


class SessionReport(Stage):
    """Draw one post-op session's part of the reports."""

    class input_spec(CavityInputs):
        subject = traits.Str(mandatory=True, desc="the subject's label")
        session = traits.Str(mandatory=True, desc="the session's label")
        sources = traits.List(traits.Str, desc="a line for each scan and mask that was used")
        result = Result("the session's result")
        table = Table("the remnant table", optional=True)
        extent = Table("from SurgicalMeasures", optional=True)
        labels = Labels("the regions before surgery", optional=True)
        removed = Labels("the removed tissue", optional=True)
        warp = Transforms("from MaskedSyN", optional=True)
        shown = Image("the post-op scan in its own contrast", optional=True)
        since = traits.Str(desc="if this is one further operation: the session before it")
        targets = Table("from MeasureTarget", optional=True)
        target_pictures = traits.List(traits.Dict, desc="from the same")
        tracts = Table("from CutTracts", optional=True)
        contact_groups = Table("from LocateContacts", optional=True)
        atlases = traits.List(File(exists=True), desc="from each TabulateAtlas")
        atlas_names = traits.List(traits.Str, desc="their names")
        picture = traits.Dict(desc="from ToReference")
        viewer = traits.Bool(desc="also write the scans, the mask and the regions on one grid")

    class output_spec(Outputs):
        section = AnyFile("the text, tables and pictures, as JSON")
        files = files("the thumbnail, and any volumes for a viewer")

    def compute(self, given: Given) -> dict:
        given.postop = given.shown or given.postop
        views, sites = Views.of(given.cavity, given.to_template), given.result.sites
        drawn, layers = pictures.cavity(views, given.postop), {"Post-op": (given.postop, given.cavity)}
        if given.warp:
            drawn += pictures.before(views, given.postop, given.preop, given.labels, given.removed, given.warp)
            to_postop = np.linalg.inv(given.warp.linear)
            layers["Pre-op"] = given.preop.moved(to_postop), given.removed.moved(to_postop)
        content = section_content(given.session, given.result, given.sources or [], given.table, given.extent)
        atlases = dict(zip(given.atlas_names or (), map(read_table, given.atlases or ()), strict=True))
        content["listings"] = listings(given.targets, given.tracts, given.contact_groups, atlases)
        content["pictures"] = [*map(asdict, drawn), *(given.target_pictures or ()), *filter(None, [given.picture])]
        if given.since:
            content["session"] += f", the latest operation alone, against ses-{given.since}"
        content["slices"] = slices.sprites(layers, given.to_template, sites)
        written = [pictures.thumbnail(drawn[0], derivatives.thumbnail(Path(), given.subject, given.session))]
        if given.viewer:
            shown = given.postop, given.cavity, given.to_template, given.labels, given.preop, given.warp
            written += slices.write_volumes(Path(f"sub-{given.subject}/viewer"), *shown, sites)
        return {"section": write_json(Path("section.json"), content), "files": self.placed(*written)}


class SubjectReport(Stage):
    """Write a subject's HTML report and PDF."""

    activity = "Writing the reports"

    class input_spec(Inputs):
        subject = traits.Str(mandatory=True, desc="the subject's label")
        sections = traits.List(File(exists=True), mandatory=True, desc="from each SessionReport")
        methods = traits.List(traits.Str, mandatory=True, desc="the paragraphs of the methods text")

    class output_spec(Outputs):
        files = files("the two reports")

    def compute(self, given: Given) -> dict:
        contents = [json.loads(Path(section).read_bytes()) for section in given.sections]
        html = write_text(Path(f"sub-{given.subject}.html"), page.subject(given.subject, contents, given.methods))
        return {"files": self.placed(html, write_pdf(html.with_suffix(".pdf"), given.subject, contents))}
