"""What self-play changes in a run's defaults."""

import math
from dataclasses import replace

from marl_ray.algorithms.defaults import is_continuous
from marl_ray.config.model import ModelSettings
from marl_ray.config.schema import Config
from marl_ray.data.episodes import OVER_AGENTS
from marl_ray.data.spec import Spec
from marl_ray.data.traits import Task, Traits
from marl_ray.envs.adapters.regrouped import regrouped
from marl_ray.selfplay.sides import find_sides, need_sides
from marl_ray.support.values import Values

MAGNET_UPDATES, STEPS_PER_MAGNET_UPDATE = (24, 60), 25_000  # with fewer updates, the policies circle again
OPENING_SHARE = 0.6  # of a random game's moves
BOARD_MODEL = {"board_blocks": 2, "grid_channels": 32, "hidden": (64,), "last_action": False}
# The convolutions are dear beside an env step or a gradient step, so each position is used once, in small minibatches.
BOARD = {"critic": "board", "epochs": 1, "minibatches": 32, "entropy": 0.1, "gae_lambda": 0.7, "actor_lr": 0.001}
# An opponent can lead play to where the policy never goes. Entropy lets such lines die out, and `retry` does not.
CARDS = {"magnet": 0.3, "magnet_updates": 24, "magnet_average": True, "entropy": 0.0, "retry": 0.07, "retry_end": 0.02}


def with_opponents(config: Config, spec: Spec, traits: Traits) -> Config:
    """Where nothing is hidden, players settle on a few lines and forget the rest, unless they are led off them.

    Elsewhere the magnet already holds the policy to its past, and a pool only costs speed.
    """
    if not (settings := config.self_play):
        return config
    wanted: Values = {} if settings.opponents else {"pool_share": 0.0}
    if spec.perfect_information or traits.hides_nothing:
        wanted = {"opening_moves": round(OPENING_SHARE * (traits.mean_length or 0))}
    return config.changed(self_play=settings.unless_set(**wanted))


def with_board(config: Config, given: ModelSettings, spec: Spec, traits: Traits) -> Config:
    """Two players who take turns, and see all there is on a board, get a network for that. `given` is the user's."""
    game = config.self_play and len(spec.agents) == 2 and (spec.perfect_information or traits.hides_nothing)
    plain = given.share_weights and given.grid_channels and not given.code and given.communication == "none"
    suits = game and plain and all(group.grids and group.discrete for group in spec.groups)
    wanted = BOARD_MODEL if (suits if given.board_blocks is None else given.board_blocks) else {"board_blocks": 0}
    chosen = given.model_dump(exclude_unset=True, exclude_none=True)
    return config.changed(model=config.model.changed(**{name: it for name, it in wanted.items() if name not in chosen}))


def self_play_defaults(task: Task, board: bool = False) -> Values:
    """Over PPO's. Policies circle around a mixed strategy, unless a magnet, entropy and short steps damp that."""
    settings: Values
    rates = {"gae_lambda": 0.95, "actor_lr": 0.001}
    if task.perfect_information:  # best play needs no chance, but learning it needs varied games
        settings, rates = {"entropy": 0.2, "anneal_entropy": True}, {"gae_lambda": 0.5, "actor_lr": 0.003}
    elif task.takes_turns:  # as in poker. A critic's errors, or a discount, would move the equilibrium.
        settings, rates = (
            dict(CARDS),
            {"gae_lambda": 1.0, "gamma": 1.0, "actor_lr": 0.0015, "epochs": 1, "minibatches": 2},
        )
    elif task.batched and task.horizon != 1:  # as in a chase, where skill counts for more
        settings = {"magnet": 0.05, "magnet_updates": 20}
    else:
        # Each renewal closes only part of the gap to the equilibrium, so a small budget needs them sooner.
        updates = min(MAGNET_UPDATES[1], max(MAGNET_UPDATES[0], (task.budget or math.inf) / STEPS_PER_MAGNET_UPDATE))
        settings = {"magnet": 0.3, "magnet_updates": round(updates)}
        if any(group.choices for group in task.groups):
            settings["entropy"] = 0.05
    if task.batched or is_continuous(task):
        return {"algorithm": settings}
    settings |= {"epochs": 2, "gamma": 0.99} | rates | (BOARD if board and task.turn_based else {})
    return {"batch": {"envs": 128, "length": 32}, "algorithm": settings}


def with_like_sides_joined(config: Config, spec: Spec) -> tuple[Config, Spec]:
    """A group on each side, with the same spaces and size, become one, unless the config says how to group or score."""
    sides, joined = need_sides(spec, "self-play"), {}
    firsts, seconds = ([it for it in spec.groups if set(it.agents) <= set(side.agents)] for side in sides)
    for first in firsts:
        for second in seconds:
            if (
                len(first.agents) == len(second.agents)
                and replace(first, name=second.name, agents=second.agents) == second
            ):
                joined[f"{first.name}_{second.name}"] = (*first.agents, *second.agents)
                seconds.remove(second)
                break
    by_group = config.groups or config.model.frozen or config.init_from or config.score.lower() not in OVER_AGENTS
    if by_group or not joined:
        return config, spec
    grouped = replace(spec, groups=regrouped(spec, joined))
    if not find_sides(grouped):  # they were known only by their groups
        return config, spec
    return config.with_members(joined), grouped
