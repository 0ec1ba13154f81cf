"""`--play SEAT=WHO`: who takes which seats from the run that is evaluated."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from marl_ray.analysis.person import HUMAN, Person
from marl_ray.config.players import RANDOM
from marl_ray.config.schema import Config
from marl_ray.data.checkpoint import Checkpoint
from marl_ray.data.seeds import Stream, draw_seed
from marl_ray.data.spec import Spec
from marl_ray.envs.random_play import RandomPolicy
from marl_ray.models.restoring import restore_policy
from marl_ray.rollout.controllers import Controllers
from marl_ray.rollout.mapping import Acting, Player
from marl_ray.rollout.players import Entrant, check_entrant
from marl_ray.runs.folder import find_entrant
from marl_ray.selfplay.sides import find_sides
from marl_ray.support.errors import InputError, suggest


class Cast(NamedTuple):
    policy: Acting  # the run's
    players: list[tuple[Player, np.ndarray]]
    names: dict[str, str]  # of who plays each agent
    person: Person | None
    search: int  # positions that a run looks ahead at, for each move


def seat_players(
    run: str,
    checkpoint: Checkpoint | None,
    spec: Spec,
    assignments: Sequence[str],
    seed: int,
    best: bool,
    model: str | None,
    sample: bool | None,
    search: Callable[[Sequence[Checkpoint]], int],
) -> Cast:
    """Without a `checkpoint`, `run` is a player like the others. `search` says how far the seated runs look ahead."""
    names = {str(agent): run for agent in spec.agents}
    named = {side.name: list(map(str, side.agents)) for side in find_sides(spec)}
    named |= {agent: [agent] for agent in names} | {it.name: list(map(str, it.agents)) for it in spec.groups}
    # One agent's player wins over its group's, in whichever order they are given.
    for seat, who in sorted((it.partition("=")[::2] for it in assignments), key=lambda it: -len(named.get(it[0], ()))):
        if not who:
            raise InputError(f"--play takes SEAT=RUN or SEAT=random, but it was given {seat!r}.")
        if seat not in named:
            raise InputError(f"--play names {seat!r}, which is no group or agent of this env. {suggest(seat, named)}")
        names |= dict.fromkeys(named[seat], who.lower() if who.lower() in (RANDOM, HUMAN) else who)

    own = Entrant(run, checkpoint) if checkpoint else None
    others = (who for who in dict.fromkeys(names.values()) if who != run or not own)
    entrants = {who: None if who == HUMAN else find_entrant(who, best) for who in others}
    entrants |= {run: own} if own and run in names.values() else {}
    positions = search([it.checkpoint for it in entrants.values() if it and it.checkpoint])
    players, person = [], None
    for index, (who, entrant) in enumerate(entrants.items()):
        agents = [agent for agent in spec.agents if names[str(agent)] == who]
        if entrant is None:
            person = Person(spec, agents)
            player = Player(Controllers(spec, person.as_function(), "you"))
        elif entrant is own and not positions:
            continue
        else:
            check_entrant(entrant, spec, repr(agents[0]))
            player = entrant.player(spec, draw_seed(seed, Stream.PLAYER, index), model, sample, positions)
        players.append((player, np.array([agent in agents for agent in spec.agents])))
    policy = restore_policy(checkpoint, model, own_way=sample is None) if checkpoint else RandomPolicy(spec, seed)
    return Cast(policy, players, names, person, positions)


def seat_baselines(
    names: Sequence[str], config: Config, spec: Spec, best: bool, model: str | None
) -> dict[str, Player]:
    """Each of which takes every seat."""
    players = {}
    for index, name in enumerate(dict.fromkeys(names)):
        check_entrant(entrant := find_entrant(name, best), spec, config.env)
        players[name] = entrant.player(spec, draw_seed(config.seed, Stream.PLAYER, index, 1), model)
    return players
