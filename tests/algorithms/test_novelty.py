"""The bonus for novelty."""

from collections import Counter

import numpy as np
import pytest
import torch

from marl_ray.algorithms.novelty import Novelty
from marl_ray.data.trajectory import VECTOR
from tests.making import collect, learn, pair, tensors
from tests.toys import toy


def bonus(novelty, batch, fresh=True):
    return novelty.added(batch, fresh).steps.groups[0].rewards - batch.steps.groups[0].rewards


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (-3e6, 1e3), (0, 1e-9)])
def test_it_equals_a_slow_transcription_in_any_unit(offset, unit):
    learner, worker = pair()
    batch = tensors(collect(worker).payload)
    cues = torch.rand(13, 8, 2, 3, generator=torch.Generator().manual_seed(0)) < torch.tensor([0.5, 0.1, 0.02])
    batch.steps.groups[0].observations[VECTOR][:] = offset + unit * cues
    seen = cues.reshape(-1, 3).tolist()
    visits = Counter(place for row in seen for place in enumerate(row))
    squares = np.array([np.mean([1 / visits[place] for place in enumerate(row)]) for row in seen])
    expected = 0.5 * (np.sqrt(squares / squares.mean()) - 1)
    np.testing.assert_allclose(bonus(Novelty(learner.algorithm.spec, 0.5), batch).flatten(), expected, atol=1e-5)


def test_it_is_gone_before_the_end_and_a_larger_budget_does_not_bring_it_back():
    learner, worker = pair()
    batch, novelty, sizes = tensors(collect(worker).payload), Novelty(learner.algorithm.spec, 1.0), []
    novelty.added(batch, fresh=True)
    for progress in (0.0, 0.55, 0.7, 0.1):
        novelty.reach(progress)
        sizes.append(float(bonus(novelty, batch, fresh=False).abs().sum()))
    assert sizes[0] > 0
    assert sizes == pytest.approx([sizes[0], sizes[0] / 2, 0, 0], rel=1e-3, abs=1e-5)


@pytest.mark.parametrize("env", ["tasks:Echo", "spaces:Spot", "sets:Market"])
def test_a_replay_holds_no_bonus(env):
    learner, worker = pair(algo="iql", env=toy(env), algorithm={"novelty": 1, "replay_warmup": 1, "sample_size": 8})
    part = collect(worker)
    earned = part.payload.steps.groups[0].rewards.sum()
    assert learn(learner, part).learned
    assert learner.buffer.replay._store.rows.steps.groups[0].rewards.sum() == earned
