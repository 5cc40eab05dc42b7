"""Agreement of two masks on one grid."""

import numpy as np
import surface_distance

from resectionprep.imaging.masks import dice, sites, volume_mm3
from resectionprep.imaging.volume import Volume, bounding_box

SITE_MM3 = 400


def hausdorff95_mm(reference: Volume, mask: Volume) -> float:
    """The larger of the two directed 95th percentiles, weighted by surface area. Infinite for a miss."""
    if not (reference.data.any() and mask.data.any()):
        return np.inf
    box = bounding_box(reference.data | mask.data, 2)
    distances = surface_distance.compute_surface_distances(
        reference.data[box], mask.data[box], reference.grid.spacing_mm
    )
    return float(surface_distance.compute_robust_hausdorff(distances, 95))


def compare(reference: Volume, mask: Volume) -> dict[str, float]:
    """A control, whose reference is empty, has no Dice or distance: it has a false positive or not."""
    row = {"reference_ml": volume_mm3(reference) / 1000, "found_ml": volume_mm3(mask) / 1000}
    if not reference.data.any():
        return row | {"false_positive": float(mask.data.any())}
    box = bounding_box(reference.data)
    parts = [site for site in sites(reference.crop(box), 2, cropped=False) if volume_mm3(site) > SITE_MM3]
    return row | {
        "dice": dice(reference.data, mask.data),
        "hd95_mm": hausdorff95_mm(reference, mask),
        "missed": float(not (reference.data & mask.data).any()),
        "sites": len(parts),
        "sites_half_found": sum(mask.data[box][site.data].mean() >= 0.5 for site in parts),
    }
