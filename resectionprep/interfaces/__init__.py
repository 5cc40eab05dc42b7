"""Nipype interfaces: files in, one function called, files out.

`FindCavity`, `Parcellate` and `RemnantTable` each do a whole job on a user's own files. The others are stages of the
pipeline, and can be chained in any workflow. `help()` on any of them describes its inputs and outputs.
"""

from resectionprep.interfaces.cavity import Components, ExportSlices, FindCandidates, OutlineView, ToNetworkGrid, Vote
from resectionprep.interfaces.registration import MaskedSyN, Rigid
from resectionprep.interfaces.remnants import Intersect, RemovedTissue
from resectionprep.interfaces.scans import Locate, Normalise, Standardise
from resectionprep.interfaces.wholes import FindCavity, Parcellate, RemnantTable
