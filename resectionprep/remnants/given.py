"""The remnant table of labels and a mask that come without their scans."""

import numpy as np
import pandas as pd

from resectionprep import qc
from resectionprep.imaging.field_of_view import FieldOfView
from resectionprep.imaging.masks import on_grid, volume_mm3
from resectionprep.imaging.volume import Volume
from resectionprep.remnants.coverage import Gaps, known_volumes
from resectionprep.remnants.table import label_volumes, remnant_table

_WHOLE_BRAIN_MM3 = 300_000


def table_of_images(labels: Volume, removed: Volume) -> pd.DataFrame:
    """Both lie in one world. Labels of a few structures alone cannot show that the mask is in the brain: they warn."""
    nothing, mask = labels.with_data(np.zeros(labels.grid.shape, bool)), on_grid(removed, labels.grid)
    view, (volumes, unassigned_mm3) = FieldOfView(nothing, nothing), label_volumes(labels, mask)
    metrics = qc.extent.preop_view_metrics(removed.points(), view)
    if volume_mm3(labels) > _WHOLE_BRAIN_MM3:
        metrics |= qc.extent.removal_metrics(mask, labels)
        volumes = known_volumes(volumes, Gaps.of(labels, view).by_label(labels, np.eye(4)))
    else:
        metrics["removed_in_brain"] = np.nan
    result = qc.SessionResult(qc.status(qc.findings(metrics), bool(mask.data.any())), "user, preop seen")
    return remnant_table(volumes, unassigned_mm3, result)
