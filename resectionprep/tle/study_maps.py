"""Where a study's models found their evidence, over all of its splits."""

from collections import Counter
from pathlib import Path

import numpy as np

from resectionprep.data import MNI
from resectionprep.imaging.volume import Volume
from resectionprep.reports.pictures import Picture
from resectionprep.tle import maps, pictures
from resectionprep.tle.cubes import on_fine_grid
from resectionprep.tle.outcome import Outcome
from resectionprep.tle.places import template_places
from resectionprep.tle.planes import in_template
from resectionprep.tle.protocol import Protocol

_SET_APART = " Red and yellow mark what set the test subjects' classes apart."


def _saved(total: Volume, name: str, kind: str, folder: Path) -> Volume:
    """Scaled to at most 1."""
    scaled = total.with_data(maps.up_to_one(total.data))
    maps.save(scaled, folder / f"space-{MNI}_desc-{name}_{kind}.nii.gz")
    return scaled


def write_maps(outcomes: list[Outcome], protocol: Protocol, folder: Path) -> list[Picture]:
    """The sum over the `outcomes` of the real rounds. A network's maps lie on the plane that each round chose."""
    folder.mkdir()
    if protocol.whole_map:
        cubes = template_places().paint(np.sum([each.evidence for each in outcomes], 0))
        total = _saved(on_fine_grid(cubes), "wholemap", "evidence", folder)
        return [pictures.through_brain("Evidence", pictures.MAP_KINDS["evidence"] + _SET_APART, total)]
    chosen, shown = [protocol.settings[each.chosen].plane_mm for each in outcomes], []
    commonest = Counter(chosen).most_common(2)
    where = " and ".join(f"y = {y_mm} mm (chosen in {n} of {protocol.repeats} splits)" for y_mm, n in commonest)
    for kind in ("evidence", "activation"):
        volumes = {
            name: _saved(in_template([getattr(each, kind)[layer] for each in outcomes], chosen), name, kind, folder)
            for layer, name in enumerate(protocol.settings[0].network.layers)
        }
        rows = [[(f"{name}, y = {y_mm}", y_mm, volume) for name, volume in volumes.items()] for y_mm, _ in commonest]
        text = pictures.MAP_KINDS[kind] + _SET_APART * (kind == "evidence")
        shown.append(pictures.on_template(kind.capitalize(), f"{text} Each layer, at {where}.", rows))
    return shown
