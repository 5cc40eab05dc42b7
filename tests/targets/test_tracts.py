"""Streamlines on the template's anatomy, against MRtrix."""

import subprocess

import nibabel as nib
import numpy as np
import pytest
from conftest import ball, program

from resectionprep.errors import BadDataError
from resectionprep.imaging.template import FINE, shipped_template, template_labels
from resectionprep.remnants.nodes import node_image
from resectionprep.targets.tracts import count_cuts


@pytest.fixture(scope="module")
def anatomy():
    return ball(FINE, [-38, -8, -22], 17), node_image(template_labels()), shipped_template().brain_of(np.eye(4), 4)


def save(lines, path):
    header = {"voxel_to_rasmm": np.diag([-2.0, -2, 2, 1]), "voxel_order": "LPS", "voxel_sizes": (2, 2, 2)}
    tractogram = nib.streamlines.Tractogram(lines, affine_to_rasmm=np.eye(4))
    nib.streamlines.save(tractogram, path, **({"header": header} if path.suffix == ".trk" else {}))
    return path


def between_nodes(nodes, count):
    rng, places = np.random.default_rng(0), nodes.points()
    ends = places[rng.integers(len(places), size=(count, 2))] + rng.normal(0, 1.5, (count, 2, 3))
    return [np.linspace(a, b, int(np.linalg.norm(a - b) / 0.8) + 2, dtype=np.float32) for a, b in ends]


def test_cuts_and_connectomes_are_mrtrixs(anatomy, tmp_path):
    removed, nodes, _ = anatomy
    cuts = count_cuts(save(between_nodes(nodes, 12_000), tmp_path / "all.tck"), *anatomy)
    removed.save(tmp_path / "removed.nii"), nodes.save(tmp_path / "nodes.nii")
    subprocess.run([program("tckedit"), "all.tck", "spared.tck", "-exclude", "removed.nii"], cwd=tmp_path, check=True)
    assert 200 < cuts.cut == 12_000 - len(nib.streamlines.load(tmp_path / "spared.tck").streamlines)
    assert cuts.whole_brain
    for name, ours in (("all", cuts.intact), ("spared", cuts.spared)):
        words = [program("tck2connectome"), f"{name}.tck", "nodes.nii", f"{name}.csv", "-symmetric"]
        subprocess.run(words, cwd=tmp_path, check=True)
        theirs = np.loadtxt(tmp_path / f"{name}.csv", delimiter=",")
        assert np.abs(ours[1:, 1:] - theirs).sum() <= 0.002 * theirs.sum()


def test_trk_and_compressed_streamlines_give_the_same(anatomy, tmp_path):
    lines = between_nodes(anatomy[1], 1000)
    plain = count_cuts(save(lines, tmp_path / "a.tck"), *anatomy).cut
    assert count_cuts(save(lines, tmp_path / "a.trk"), *anatomy).cut == plain > 20
    ends = [line[[0, -1]] for line in lines]
    assert count_cuts(save(ends, tmp_path / "b.tck"), *anatomy).cut == pytest.approx(plain, abs=1)


def test_another_space_and_a_broken_file_are_refused(anatomy, tmp_path):
    in_voxels = [line + 90 for line in between_nodes(anatomy[1], 100)]
    (tmp_path / "broken.tck").write_text("mrtrix")
    for path, cause in ((save(in_voxels, tmp_path / "a.tck"), "another space"), (tmp_path / "broken.tck", "be read")):
        with pytest.raises(BadDataError, match=cause):
            count_cuts(path, *anatomy)
