"""Random play that looks for breaches of an env's contract."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import reduce
from operator import getitem
from statistics import fmean

import numpy as np
from gymnasium import spaces

from marl_ray.data.episodes import Episodes
from marl_ray.data.spaces import is_set, parts
from marl_ray.data.spec import Spec
from marl_ray.data.status import alive
from marl_ray.data.trajectory import VECTOR, Step
from marl_ray.envs.api import Observation
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.observations import lossy_cast, split_mask
from marl_ray.envs.stepper import Stepper
from marl_ray.launch.sharing import first_difference
from marl_ray.rollout.runner import random_runner
from marl_ray.support.errors import EnvBreachError, InputError
from marl_ray.support.user_code import blaming

MAX_STEPS, MAX_SECONDS, COMPARED_STEPS = 10_000, 10.0, 50  # of each episode
ROUNDING = 1e-4


@dataclass
class Findings:
    episodes: list[Episodes] = field(default_factory=list)
    first_steps: list[float] = field(default_factory=list)  # seconds in each env's first, which may compile
    later_steps: list[float] = field(default_factory=list)
    divides_reward: bool = False
    masked: set[str] = field(default_factory=set)  # groups in which some action was illegal
    breaches: dict[object, tuple[bool, str]] = field(default_factory=dict)  # the first of each kind: whether it harms

    @property
    def step_seconds(self) -> float | None:
        return fmean(steps) if (steps := self.later_steps or self.first_steps) else None

    def breach(self, harmful: bool, text: str, kind: object = None) -> None:
        self.breaches.setdefault(kind or text.rpartition(", at step")[0] or text, (harmful, text))


def check_env(recipe: EnvRecipe, spec: Spec, episodes: int) -> Findings:
    findings = Findings()
    records = [_episode(recipe, spec, seed, findings) for seed in range(episodes)]
    for name in _still_pictures(spec, records):
        hint = """Some envs draw only with --env-kwargs '{"render_mode": "rgb_array"}'"""
        findings.breach(False, f"the images of the group {name!r} never changed within an episode. {hint}")
    again = _episode(recipe, spec, 0, Findings(), COMPARED_STEPS)
    if difference := first_difference(spec, records[0], again):
        findings.breach(False, f"the env ignores its seed, so runs will not repeat: with the same seed, {difference}")
    elif len(again) > 1 and not first_difference(spec, again, _episode(recipe, spec, 1, Findings(), COMPARED_STEPS, 0)):
        findings.breach(
            False,
            "seeds 0 and 1 play alike. If the env is random, check that it uses its seed, or all copies play the same",
        )
    return findings


def _episode(
    recipe: EnvRecipe, spec: Spec, seed: int, findings: Findings, limit: int = MAX_STEPS, acting_seed: int | None = None
) -> list[Step]:
    """Play one episode in a new env. Returns its first rows."""
    record, began = list[Step](), time.monotonic()
    try:
        with blaming("making the env again, after closing the first, raised"):
            runner = random_runner(recipe, spec, 1, seed if acting_seed is None else acting_seed)
    except InputError as error:
        findings.breach(True, f"{error}. Set isolate_envs=true")
        return record
    with closing(stepper := runner.stepper):
        try:
            with blaming("reset() raised"):
                runner.reset([seed])
            while True:
                record += [runner.row] * (len(record) <= COMPARED_STEPS)
                _inspect(stepper, runner.row, findings)
                if stepper.ended[0] or stepper.ages[0] >= limit or time.monotonic() - began > MAX_SECONDS:
                    break
                choices, stepping = runner.act(), time.perf_counter()
                with blaming(f"step {stepper.ages[0] + 1} raised"):
                    runner.step(choices)
                (findings.later_steps if stepper.ages[0] > 1 else findings.first_steps).append(
                    time.perf_counter() - stepping
                )
        except (EnvBreachError, InputError) as error:
            findings.breach(True, str(error).rstrip("."), str(error).partition(" raised")[2])
            return record
        if not stepper.ended[0]:
            text = f"an episode had not ended after {stepper.ages[0]:,} steps. If none does, give --max-episode-steps"
            findings.breach(False, text, "endless")
        findings.divides_reward |= stepper.env.divides_reward
        if stepper.ended[0] and not stepper.scored[0]:
            findings.breach(False, f"the env's process died, at step {stepper.ages[0]} of an episode")
        findings.episodes.append(stepper.take_episodes())
    return record


def _still_pictures(spec: Spec, records: list[list[Step]]) -> Iterator[str]:
    for index, group in enumerate(spec.groups):
        seen = [[row.groups[index].observations for row in record[:-1]] for record in records]
        same = [np.array_equal(it[0][name], later[name]) for it in seen for later in it[1:] for name in group.images]
        if same and all(same):
            yield group.name


def _inspect(stepper: Stepper, row: Step, findings: Findings) -> None:
    living = stepper.env.as_observed(0)
    for group, step in zip(stepper.spec.groups, row.groups, strict=True):
        if step.masks is not None and not step.masks.all():
            findings.masked.add(group.name)
        for slot in np.flatnonzero(alive(step.status[0])):
            agent, space = group.agents[slot], group.observation_space
            if agent in living:
                value = split_mask(living[agent], None)[0]
                if found := lossy_cast(group, value):
                    text = f"the observation of {agent!r} has {found}, at step {stepper.ages[0]} of an episode"
                    findings.breach(True, text, (group.name, "cast"))
                    continue
            elif isinstance(space, spaces.Box) and not group.images:
                value = step.observations[VECTOR][0, slot].reshape(space.shape).astype(space.dtype)
            else:
                continue
            for harmful, what in _outside(space, value):
                text = f"the observation of {agent!r} {what}, at step {stepper.ages[0]} of an episode"
                findings.breach(harmful, text, (agent if harmful else group.name, harmful, what[:12]))


def _outside(space: spaces.Space, value: Observation) -> Iterator[tuple[bool, str]]:
    for path, part in parts(space):
        if is_set(part):  # reading it has checked its form
            continue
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
