import numpy as np
import pytest
from numpy.testing import assert_allclose
from skimage import data

from rofl_sk.datasets import sample_patches
from rofl_sk.gsm import V1Transformer, natural_suppression

BINARY = V1Transformer.from_pretrained()
PATCHES = sample_patches([data.camera(), data.coffee()], 8000, size=23, random_state=0)


def test_the_table_is_what_the_neuron_gives():
    table = natural_suppression(BINARY, PATCHES)
    large = PATCHES[table.index].astype(float)
    disc = np.hypot(*(np.indices((23, 23)) - 11)) <= 4.5
    small = np.where(disc, large, large[:, disc].mean(axis=1)[:, None, None])
    assert len(table) == 2000
    assert_allclose(table["small"], BINARY.respond(small)[:, 0])
    assert_allclose(table["large"], BINARY.respond(large)[:, 0])
    assert (table["homogeneous"] == (BINARY.coassignment(large)[:, 0] > 0.5)).all()
    sets = table.query("matched").groupby("homogeneous")
    assert sets.size()[True] == sets.size()[False] > 20
    heterogeneous, homogeneous = sets.median().to_dict("records")
    for name in "drive", "surround_contrast":
        assert homogeneous[name] == pytest.approx(heterogeneous[name], rel=0.15)
    assert homogeneous["suppression"] > heterogeneous["suppression"] + 0.1


def test_a_neuron_with_no_surround_shows_nothing():
    plain = V1Transformer.from_pretrained("none")
    table = natural_suppression(plain, PATCHES[:2000], judge=BINARY)
    assert table["matched"].any()
    assert_allclose(table[["suppression", "foreign_suppression"]], 0, atol=1e-9)
    with pytest.warns(UserWarning, match="as judge"):
        natural_suppression(plain, PATCHES[:100])
    with pytest.raises(ValueError, match="0 of 9 patches"):
        natural_suppression(plain, np.ones((9, 21, 21)))
