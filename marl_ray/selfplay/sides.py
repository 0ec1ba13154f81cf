"""The two sides of a game, and which of them won."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from marl_ray.data.episodes import Episodes
from marl_ray.data.spec import AgentId, Spec
from marl_ray.envs.grouping import stem_of
from marl_ray.support.errors import InputError

RESULTS = {"win": 1, "draw": 0, "loss": -1}
TIE = 1e-6  # returns are sums of float32


class Side(NamedTuple):
    name: str
    agents: tuple[AgentId, ...]
    seats: np.ndarray  # [agents] bool, in the order of `Spec.agents`


def find_sides(spec: Spec) -> tuple[Side, ...]:
    """Two teams or lone agents. Where no team is declared, two names, as in red_0 and blue_0, or two groups. Or ()."""
    alone = [(agent,) for agent in spec.agents if not any(agent in team for team in spec.teams)]
    ways = [[*spec.teams, *alone]]
    if not spec.teams:
        stems = dict.fromkeys(map(stem_of, spec.agents))
        ways.append([tuple(agent for agent in spec.agents if stem_of(agent) == stem) for stem in stems])
        ways.append([group.agents for group in spec.groups])
    teams = sorted(next((way for way in ways if len(way) == 2), []), key=lambda team: spec.agents.index(team[0]))
    by_stem = len({stem_of(team[0]) for team in teams}) == 2
    sides = []
    for team in teams:
        name = str(team[0]) if len(team) == 1 else stem_of(team[0]) if by_stem else f"{team[0]}_team"
        sides.append(Side(name, team, np.array([agent in team for agent in spec.agents])))
    return tuple(sides)


def need_sides(spec: Spec, what: str) -> tuple[Side, ...]:
    if sides := find_sides(spec):
        return sides
    count = len(spec.teams) + len(spec.agents) - sum(map(len, spec.teams))
    example = " If there are two, name them, as in --set teams=[[a_0,a_1],[b_0,b_1]]." * (len(spec.agents) > 1)
    raise InputError(f"{what} needs a game with two sides, and this env has {count}.{example}")


def results(side: Side, episodes: Episodes) -> np.ndarray:
    """1 for each win, 0 for a draw and -1 for a loss. The side whose agents earn more on average has won."""
    lead = episodes.returns[:, side.seats].mean(1) - episodes.returns[:, ~side.seats].mean(1)
    return np.sign(lead).astype(np.int64) * (np.abs(lead) > TIE)


def with_rates(episodes: Episodes, side: Side, prefix: str = "", counted: np.ndarray | bool = True) -> Episodes:
    """With tallies whose means are the side's win, draw and loss rates in the episodes that are `counted`."""
    found = results(side, episodes)
    counts = np.broadcast_to(counted, found.shape)
    rates = {
        f"{prefix}{word}_rate/{side.name}": np.stack([(found == value) & counts, counts], 1).astype(float)
        for word, value in RESULTS.items()
    }
    return episodes._replace(tallies=episodes.tallies | rates)


def say_rates(metrics: Mapping[str, float], side: Side, prefix: str = "") -> str:
    won, drawn, lost = (metrics[f"{prefix}{word}_rate/{side.name}"] for word in RESULTS)
    return f"won {won:.1%}, drew {drawn:.1%}, lost {lost:.1%}"
