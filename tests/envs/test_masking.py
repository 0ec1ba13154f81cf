"""Both ways of writing a mask are read rightly, and any other is refused."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from marl_ray.data.spec import Group
from marl_ray.envs.masking import MaskReader
from tests.making import played_at_random
from tests.toys import toy


def reader(space=None):
    return MaskReader(Group("agent", ("agent_0",), Box(0, 1), space or Discrete(3)))


@pytest.mark.parametrize(
    "mask",
    [
        [True, False, True],
        np.int8([1, 0, 1]),
        [1.0, 0.0, 1.0],
        [0, -np.inf, 0],
        [0, -(10**9), 0],
        np.float32([0, np.finfo(np.float32).min, 0]),
        np.log(np.array([1, 0, 1]) + 1e-10),
    ],
)
def test_each_form_allows_the_same(mask):
    assert reader().read(mask).tolist() == [True, False, True]


def test_a_nested_mask_may_be_added_to_logits_too():
    mask = reader(MultiDiscrete([2, 2])).read((np.zeros(2), np.array([-1e9, 0])))
    assert mask.tolist() == [True, True, False, True]


@pytest.mark.parametrize("mask", [[1, -1, 1], [0, -1, 0], [0, 1, 2], [0.5, 0.5, 0], [1, -np.inf, 0], [0, np.nan, 0]])
def test_any_other_is_ambiguous(mask):
    with pytest.raises(ValueError, match="ambiguous"):
        reader().read(mask)


def test_the_masks_around_one_of_all_zeros_say_what_it_means():
    additive, plain, unknown = reader(), reader(), reader()
    assert additive.read([0.0] * 3, acts=True).all()
    additive.read([0, -np.inf, 0])
    assert additive.read([0.0] * 3, acts=True).all()
    plain.read([1.0, 0, 0])
    assert not plain.read([0.0] * 3, acts=True).any()
    assert not unknown.read(np.int8([0] * 3), acts=True).any()
    unknown.read([0.0] * 3, acts=True)
    with pytest.raises(ValueError, match="earlier one of all zeros allowed no action"):
        unknown.read([1.0, 0, 0])
    with pytest.raises(ValueError, match="another form"):
        plain.read([0, -np.inf, 0])


def test_an_env_is_played_alike_with_either():
    ones, added = (played_at_random(toy("drawn:Crew"), 20, masks=it)[1].returns for it in ("ones", "added"))
    assert ones.tolist() == added.tolist()
