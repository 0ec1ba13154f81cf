"""The two sides of a game, and which of them won."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from marl_ray.data.episodes import OUTCOME, Episodes
from marl_ray.data.spec import AgentId, Spec
from marl_ray.envs.grouping import stem_of
from marl_ray.selfplay.ratings import share_of_gains
from marl_ray.support.errors import InputError
from marl_ray.support.terminal import number

RESULTS = {"win": 1, "draw": 0, "loss": -1}
DECIDED = "rating_by_wins"  # a metric: 0 where returns are compared in their place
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
    """1 for each win, 0 for a draw and -1 for a loss: as the env names it, or else by whose agents earn more."""
    ours = {f"{OUTCOME}{agent}" for agent in side.agents}
    if named := _outcomes(episodes):
        lead = np.sum([tally[:, 0] * (1 if name in ours else -1) for name, tally in named.items()], 0)
    else:
        lead = earned(side, episodes) - episodes.returns[:, ~side.seats].mean(1)
    return np.sign(lead).astype(np.int64) * (np.abs(lead) > TIE)


def earned(side: Side, episodes: Episodes) -> np.ndarray:
    return episodes.returns[:, side.seats].mean(1)


def are_decided(sides: Sequence[Side], matches: Sequence[Episodes]) -> bool:
    """Whether `results` tell all: the env names outcomes, or the loser always pays the winner one stake."""
    if any(map(_outcomes, matches)):
        return True
    first, second = (np.concatenate([earned(side, it) for it in matches]) for side in sides)
    stakes = np.abs(first[np.abs(first) > TIE])
    return np.allclose(first, -second, atol=TIE) and np.allclose(stakes, stakes.max(initial=0))


def share_of_points(sides: Sequence[Side], first: Episodes, second: Episodes, decided: bool) -> float:
    """What a player takes from another, when it has the first side in some episodes and the second in others.

    Unless they are `decided`, each side's returns are compared with what the other player earned on that same side.
    """
    if decided:
        return float(np.concatenate([results(sides[0], first), results(sides[1], second)]).mean() + 1) / 2
    turns = (sides[0], first, second), (sides[1], second, first)
    share = np.mean([share_of_gains(earned(side, ours), earned(side, theirs)) for side, ours, theirs in turns])
    # A comparison is of two games, which squares the odds of one.
    return float(np.sqrt(share) / (np.sqrt(share) + np.sqrt(1 - share)))


def worth_in_games(sides: Sequence[Side], first: Episodes, second: Episodes, decided: bool) -> float:
    """How many separate games would tell as much as these, which are the same ones with the sides swapped.

    Between like players nearly all luck cancels, so those games outweigh the ones against a stranger.
    """
    measure = results if decided else earned
    pairs = [(measure(side, first), measure(side, second)) for side in sides]
    apart, left = sum(a.var() + b.var() for a, b in pairs), sum((a - b).var() for a, b in pairs)
    count = len(first.lengths)  # one more pair, in which nothing cancels, keeps a few alike games from counting for all
    return 2 * count * (float((count + 1) * apart / (count * left + apart)) if apart > 0 else 1.0)


def _outcomes(episodes: Episodes) -> dict[str, np.ndarray]:
    return {name: tally for name, tally in episodes.tallies.items() if name.startswith(OUTCOME)}


def with_rates(episodes: Episodes, side: Side, prefix: str = "", counted: np.ndarray | bool = True) -> Episodes:
    """With tallies whose means are the side's rates of each result, and its return, in the `counted` episodes."""
    found = results(side, episodes)
    counts = np.broadcast_to(counted, found.shape)
    rates = {
        f"{prefix}{word}_rate/{side.name}": np.stack([(found == value) & counts, counts], 1).astype(float)
        for word, value in RESULTS.items()
    }
    rates[f"{prefix}return/{side.name}"] = np.stack([earned(side, episodes) * counts, counts], 1)
    return episodes._replace(tallies=episodes.tallies | rates)


def say_rates(metrics: Mapping[str, float], side: Side, prefix: str = "") -> str:
    won, drawn, lost = (metrics[f"{prefix}{word}_rate/{side.name}"] for word in RESULTS)
    if metrics.get(DECIDED, 1):
        return f"won {won:.1%}, drew {drawn:.1%}, lost {lost:.1%}"
    return (
        f"earned {number(metrics[f'{prefix}return/{side.name}'])} an agent, and more than the other side in {won:.1%}"
    )
