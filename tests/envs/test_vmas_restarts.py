"""Many copies restarted at once, against twins that were not restarted and twins that all were."""

import pytest
import torch
import vmas
from vmas.scenarios.balance import Scenario as Balance

from marl_ray.envs.adapters.vmas_restarts import Restarter

COPIES = torch.tensor([True, False, True, False, True, False, True])
COMMON = ["balance", "navigation", "transport", "simple_spread"]
OTHERS = [it for it in (*vmas.scenarios, *vmas.mpe_scenarios) if it not in COMMON]


def played(scenario, restart):
    """Observations, rewards and ends for some steps after `restart`, each as [copies, ...]."""
    env = vmas.make_env(scenario, len(COPIES), seed=0, max_steps=5)
    generator, found = torch.Generator().manual_seed(0), []
    for t in range(6):
        if t == 3:
            outcome = restart(env)
            env.seed(1)
        actions = [torch.rand(len(COPIES), *space.shape, generator=generator) for space in env.action_space]
        scaled = [
            torch.tensor(it.low) + torch.tensor(it.high - it.low) * u
            for it, u in zip(env.action_space, actions, strict=True)
        ]
        observations, rewards, done, _ = env.step(scaled)
        found += [*torch.utils._pytree.tree_leaves(observations), *rewards, done] * (t >= 3)
    return found, outcome


def at_once(env):
    restarter = Restarter(env)
    restarter.restart(COPIES, 4)
    return restarter.at_once


@pytest.mark.parametrize("scenario", COMMON + [pytest.param(it, marks=pytest.mark.slow) for it in OTHERS])
def test_copies_that_go_on_are_untouched_and_the_others_are_fresh_unless_all_is_undone(scenario):
    ours, together = played(scenario, lambda env: Restarter(env)._restart_at_once(COPIES))
    untouched, _ = played(scenario, lambda env: None)
    fresh, _ = played(scenario, lambda env: env.reset(return_observations=False))
    assert together or scenario not in COMMON
    for copies, twin in [(~COPIES, untouched), (COPIES, fresh if together else untouched)]:
        torch.testing.assert_close([it[copies] for it in ours], [it[copies] for it in twin], atol=1e-4, rtol=1e-4)


def test_a_reset_that_changes_what_all_copies_share_is_undone():
    class Windy(Balance):
        wind = 0

        def reset_world_at(self, env_index=None):
            super().reset_world_at(env_index)
            self.wind += env_index is None

        def observation(self, agent):
            return super().observation(agent) + self.wind

    (ours, together), (untouched, _) = played(Windy(), at_once), played(Windy(), lambda env: None)
    assert not together
    torch.testing.assert_close([it[~COPIES] for it in ours], [it[~COPIES] for it in untouched])
    assert not ours[-1][COPIES].all()
