"""Random play that looks for breaches of an env's contract."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces

from marl_ray.analysis.players import RandomPlayer
from marl_ray.data.episodes import Episodes
from marl_ray.data.spaces import parts
from marl_ray.data.spec import Spec
from marl_ray.data.status import alive
from marl_ray.data.trajectory import VECTOR, Step, blank_step, leaves
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.observations import split_mask
from marl_ray.envs.stepper import Stepper
from marl_ray.errors import EnvBreachError, InputError
from marl_ray.user_code import blaming

MAX_STEPS, MAX_SECONDS, COMPARED_STEPS = 10_000, 10.0, 50  # of each episode
ROUNDING = 1e-4


@dataclass
class Findings:
    episodes: list[Episodes] = field(default_factory=list)
    steps: int = 0
    seconds: float = 0.0  # in the env
    masked: set[str] = field(default_factory=set)  # groups in which some action was illegal
    breaches: dict[Any, tuple[bool, str]] = field(default_factory=dict)  # the first of each kind: whether it harms

    def breach(self, harmful: bool, text: str, kind: Any = None) -> None:
        self.breaches.setdefault(kind or text.rpartition(", at step")[0] or text, (harmful, text))


def check_env(recipe: EnvRecipe, spec: Spec, episodes: int) -> Findings:
    findings = Findings()
    records = [_episode(recipe, spec, seed, findings) for seed in range(episodes)]
    for name in _still_pictures(spec, records):
        hint = """Some envs draw only with --env-kwargs '{"render_mode": "rgb_array"}'"""
        findings.breach(False, f"the images of the group {name!r} never changed within an episode. {hint}")
    again = _episode(recipe, spec, 0, Findings(), COMPARED_STEPS)
    if difference := _first_difference(spec, records[0], again):
        findings.breach(False, f"the env ignores its seed, so runs will not repeat: with the same seed, {difference}")
    elif len(again) > 1 and not _first_difference(
        spec, again, _episode(recipe, spec, 1, Findings(), COMPARED_STEPS, 0)
    ):
        findings.breach(
            False, "seeds 0 and 1 play alike. If the env is random, it ignores its seed, and its copies all agree"
        )
    return findings


def _episode(
    recipe: EnvRecipe, spec: Spec, seed: int, findings: Findings, limit: int = MAX_STEPS, acting_seed: int | None = None
) -> list[Step]:
    """Play one episode in a new env. Returns its first rows."""
    players = [RandomPlayer(group, seed if acting_seed is None else acting_seed) for group in spec.groups]
    record, began = list[Step](), time.monotonic()
    with closing(Stepper(recipe, 1)) as stepper:
        row = blank_step(spec, 1)
        try:
            with blaming("reset() raised"):
                stepper.reset([seed], row)
            while True:
                record += [row] * (len(record) <= COMPARED_STEPS)
                _inspect(stepper, row, findings)
                if stepper.ended[0] or stepper.ages[0] >= limit or time.monotonic() - began > MAX_SECONDS:
                    break
                actions = [
                    who.act(step, np.zeros(0), None).env_actions for who, step in zip(players, row.groups, strict=True)
                ]
                row, stepping = blank_step(spec, 1), time.perf_counter()
                with blaming(f"step {stepper.ages[0] + 1} raised"):
                    stepper.step(actions, row)
                findings.steps, findings.seconds = findings.steps + 1, findings.seconds + time.perf_counter() - stepping
        except (EnvBreachError, InputError) as error:
            findings.breach(True, str(error).rstrip("."), str(error).partition(" raised")[2])
            return record
        if not stepper.ended[0]:
            text = f"an episode had not ended after {stepper.ages[0]:,} steps. If none does, give --max-episode-steps"
            findings.breach(False, text, "endless")
        findings.episodes.append(stepper.take_episodes())
    return record


def _still_pictures(spec: Spec, records: list[list[Step]]) -> Iterator[str]:
    for index, group in enumerate(spec.groups):
        seen = [[row.groups[index].observations for row in record[:-1]] for record in records]
        same = [np.array_equal(it[0][name], later[name]) for it in seen for later in it[1:] for name in group.images]
        if same and all(same):
            yield group.name


def _inspect(stepper: Stepper, row: Step, findings: Findings) -> None:
    env = getattr(stepper.env, "env", stepper.env)
    for group, step in zip(stepper.spec.groups, row.groups, strict=True):
        if step.masks is not None and not step.masks.all():
            findings.masked.add(group.name)
        for slot in np.flatnonzero(alive(step.status[0])):
            agent, space = group.agents[slot], group.observation_space
            if hasattr(env, "living") and agent in env.living[0]:
                value = split_mask(env.living[0][agent], None)[0]
            elif isinstance(space, spaces.Box) and not group.images:
                value = step.observations[VECTOR][0, slot].reshape(space.shape).astype(space.dtype)
            else:
                continue
            for harmful, what in _outside(space, value):
                text = f"the observation of {agent!r} {what}, at step {stepper.ages[0]} of an episode"
                findings.breach(harmful, text, (agent if harmful else group.name, harmful, what[:12]))


def _outside(space: spaces.Space, value: Any) -> Iterator[tuple[bool, str]]:
    for path, part in parts(space):
        found, where = np.asarray(reduce(getitem, path, value)), "".join(f"[{key!r}]" for key in path)
        if isinstance(part, spaces.Box):
            if not np.can_cast(found.dtype, part.low.dtype):
                yield False, f"has dtype {found.dtype} for {part.dtype}{where}"
            numbers = found.astype(float).reshape(part.shape)
            excess = np.maximum(part.low - numbers, numbers - part.high)
            if excess.max(initial=0) > ROUNDING * max(1, np.abs(numbers).max(initial=0)):
                yield True, f"is out of its space: {numbers.flat[excess.argmax()]:g} is not in {part}{where}"
        elif (found != found.round()).any() or not part.contains(found.astype(part.dtype)):
            yield True, f"is out of its space: {found} is not in {part}{where}"


def _first_difference(spec: Spec, one: list[Step], other: list[Step]) -> str | None:
    for t, rows in enumerate(zip(one, other, strict=False)):
        for index, group in enumerate(spec.groups):
            for slot, agent in enumerate(group.agents):
                pairs = zip(*(leaves(row.groups[index]._replace(labels={})) for row in rows), strict=True)
                if not all(np.array_equal(a[0, slot], b[0, slot]) for a, b in pairs):
                    return f"{agent!r} saw or earned something else at step {t}"
    return None
