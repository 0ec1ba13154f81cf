"""The defaults change smoothly with the task, the budget and the workers."""

import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st

from marl_ray import Config, Group, Spec
from marl_ray.algorithms.defaults import widths
from marl_ray.algorithms.registry import ONLINE, find_algorithm
from marl_ray.data.traits import Task, Traits
from marl_ray.launch.recipe import Hardware
from marl_ray.launch.sources import SOURCES

SIZES = st.fixed_dictionaries(
    {
        "steps": st.floats(3, 8).map(lambda it: int(10**it)),
        "horizon": st.floats(0, 3.5).map(lambda it: int(10**it)),
        "workers": st.floats(0, 9).map(lambda it: int(2**it)),
    }
)
KINDS = st.fixed_dictionaries(
    {
        "algo": st.sampled_from(list(ONLINE)),
        "cost": st.sampled_from(["compiled", "quick", "moderate", "slow"]),
        **dict.fromkeys(["continuous", "remembers", "late", "ends_early", "gpu"], st.booleans()),
    }
)


def defaults(algo, cost, continuous, remembers, late, ends_early, gpu, steps, horizon, workers):
    group = Group("agent", ("agent_0", "agent_1"), Box(0, 1, (8,)), Box(0, 1, (2,)) if continuous else Discrete(3))
    spec = Spec((group,), native=cost == "compiled", horizon=horizon)
    spec = Task.of(spec, steps, Traits(delay=horizon * late, ends_early=ends_early))
    config = Config(algo=algo, steps=steps, step_cost=cost, max_lag=1)
    kind = find_algorithm(algo)
    sections, _ = SOURCES[kind.learns_from].work_out(config, kind, spec, remembers, Hardware(workers, gpu))
    return sections["batch"] | sections["algorithm"] | {"width": widths(spec)[0], "critic_hidden": None}


@settings(max_examples=1500)
@given(KINDS, SIZES, st.sampled_from(["steps", "horizon", "workers"]))
def test_doubling_the_budget_the_episode_or_the_workers_at_most_doubles_or_halves_a_default(kind, sizes, doubled):
    before, after = defaults(**kind, **sizes), defaults(**kind, **sizes | {doubled: 2 * sizes[doubled]})
    for name in before:
        if before[name] != after[name]:
            assert 0.5 <= after[name] / before[name] <= 2, name


@settings(max_examples=300)
@given(KINDS, SIZES)
def test_one_more_step_of_budget_moves_no_learning_rate_of_a_few_workers(kind, sizes):
    sizes |= {"workers": 2}
    before, after = defaults(**kind, **sizes), defaults(**kind, **sizes | {"steps": sizes["steps"] + 1})
    for name in find_algorithm(kind["algo"]).learning_rates:
        assert abs(after[name] / before[name] - 1) < 0.02


@pytest.mark.parametrize(
    ("algo", "traits", "given", "first"),
    [
        ("qmix", {"novelty": 0.002}, {}, 0.96),
        ("qmix", {"novelty": 0.002, "delay": 50}, {}, 0.995),
        ("qmix", {"novelty": 0.002}, {"gamma": 0.99}, None),
        ("qmix", {}, {}, 1),
        ("mappo", {"novelty": 0.002}, {}, 1),
    ],
)
def test_q_learning_starts_with_a_discount_where_a_reward_is_rare_but_not_late(algo, traits, given, first):
    spec = Spec((Group("agent", ("agent_0", "agent_1"), Box(0, 1, (8,)), Discrete(3)),), horizon=50)
    task, kind = Task.of(spec, None, Traits(ends_early=False, **traits)), find_algorithm(algo)
    sections, _ = SOURCES[kind.learns_from].work_out(Config(algo=algo, algorithm=given), kind, task, False, Hardware(1))
    assert (sections["algorithm"]["gamma_start"], sections["algorithm"]["gamma"]) == (first, given.get("gamma", 1))
