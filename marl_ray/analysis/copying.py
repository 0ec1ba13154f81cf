"""Whether a player can fairly look ahead in a game: nothing is hidden, and a copy goes on as the game itself does."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from marl_ray.config.players import POSITIONS
from marl_ray.data.checkpoint import Checkpoint
from marl_ray.data.spec import Spec
from marl_ray.data.status import acts
from marl_ray.data.trajectory import Choice, Step, leaves
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.positions import Position, position_in
from marl_ray.launch.survey.games import hides_nothing
from marl_ray.rollout.lookahead import Views, judges_positions
from marl_ray.rollout.runner import random_runner
from marl_ray.support.errors import InputError

MOVES = 200


def why_no_lookahead(recipe: EnvRecipe, spec: Spec) -> str:
    """A phrase, or '' if a player can."""
    if recipe.isolated or recipe.python:
        return "it runs in another process"
    if not (spec.perfect_information or hides_nothing(recipe, spec)):
        return "it hides something, or has chance in it"
    views = Views(spec)
    with closing(random_runner(replace(recipe, max_episode_steps=None), spec, 1, 0)) as runner:
        runner.reset([0])
        for _ in range(MOVES):
            if runner.stepper.ended[0]:
                runner.step(runner.act())
            if (position := position_in(runner.stepper.env.as_made(0))) is None:
                return "it is no PettingZoo AEC env, and no OpenSpiel game without chance"
            try:
                before, choices = views.row([position]), runner.act()
                expected = position.after(_move(runner.row, choices))
                untouched = all(map(np.array_equal, leaves(before), leaves(views.row([position]))))
                runner.step(choices)
                if not (untouched and _shows(views, spec, expected, runner.row)):
                    return "a deep copy of it does not go on as it does"
            except Exception as error:
                return f"a move in a deep copy of it raised {error!r}"
    return ""


def _move(row: Step, choices: list[Choice]) -> int:
    (move,) = np.concatenate([it.env_actions[acts(step.status)] for it, step in zip(choices, row.groups, strict=True)])
    return int(move)


def _shows(views: Views, spec: Spec, position: Position, row: Step) -> bool:
    paid = np.concatenate([step.rewards[0] for step in row.groups])
    for ours, theirs in zip(views.row([position]).groups, row.groups, strict=True):
        movers = acts(theirs.status)
        pairs = zip(*(leaves((it.observations, it.masks)) for it in (ours, theirs)), strict=True)
        if (acts(ours.status) != movers).any() or any((a != b)[movers].any() for a, b in pairs):
            return False
    return np.allclose(paid, [position.rewards.get(agent, 0) for agent in spec.agents])


def positions_to_search(asked: int | None, recipe: EnvRecipe, spec: Spec, players: Sequence[Checkpoint]) -> int:
    """For each move of those of the `players` that can search. Unless a number is `asked` for, it is 0 if none can."""
    if asked == 0:
        return 0
    if not any(map(judges_positions, players)):
        why = "no run here has learned a board by self-play"
    elif why := why_no_lookahead(recipe, spec):
        why = f"a player cannot look ahead in {recipe.name}: {why}"
    if why and asked:
        raise InputError(f"--search cannot be used, because {why}.")
    return 0 if why else asked or POSITIONS
