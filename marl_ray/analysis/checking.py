"""Random play that looks for breaches of an env's contract."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import getitem
from statistics import fmean
from typing import Any

import numpy as np
from gymnasium import spaces

from marl_ray.data.episodes import Episodes
from marl_ray.data.seeds import RandomStates, seed_globals, swap_globals
from marl_ray.data.spaces import is_set, parts
from marl_ray.data.spec import Spec
from marl_ray.data.status import alive
from marl_ray.data.trajectory import VECTOR, Step, leaves
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.observations import lossy_cast, split_mask
from marl_ray.envs.stepper import Stepper
from marl_ray.rollout.runner import random_runner
from marl_ray.support.errors import EnvBreachError, InputError
from marl_ray.support.user_code import blaming

MAX_STEPS, MAX_SECONDS, COMPARED_STEPS = 10_000, 10.0, 50  # of each episode
ROUNDING = 1e-4
ISOLATE = "Set isolate_envs=true to give each copy a process of its own"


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
    if difference := _first_difference(spec, records[0], again):
        findings.breach(False, f"the env ignores its seed, so runs will not repeat: with the same seed, {difference}")
    elif len(again) > 1 and not _first_difference(
        spec, again, _episode(recipe, spec, 1, Findings(), COMPARED_STEPS, 0)
    ):
        findings.breach(
            False,
            "seeds 0 and 1 play alike. If the env is random, check that it uses its seed, or all copies play the same",
        )
    if not spec.native and not any(harmful for harmful, _ in findings.breaches.values()):
        _side_by_side(recipe, spec, findings)
    return findings


def _side_by_side(recipe: EnvRecipe, spec: Spec, findings: Findings) -> None:
    """A copy must play beside another as it does alone."""
    try:
        with blaming("playing on into later episodes raised"):
            alone = _beside(recipe, spec, 1)
    except (EnvBreachError, InputError) as error:
        findings.breach(True, str(error).rstrip("."))
        return
    try:
        with blaming("a second copy beside the first raised"):
            together = _beside(recipe, spec, 2)
    except (EnvBreachError, InputError) as error:
        index = "give the env's factory a parameter env_index, for a port or a folder of its own"
        advice = index.capitalize() if recipe.isolated else f"{ISOLATE}, or {index}"
        findings.breach(True, f"{str(error).rstrip('.')}. {advice}")
        return
    difference = _first_difference(spec, alone, together)
    if difference and not _first_difference(spec, alone, _beside(recipe, spec, 1)):
        advice = "Give each its own files, through a parameter env_index" if recipe.isolated else ISOLATE
        findings.breach(True, f"copies of the env share state: beside a second one, {difference}. {advice}")


def _beside(recipe: EnvRecipe, spec: Spec, copies: int) -> list[Step]:
    """The first copy's rows, across episodes. Each has global generators of its own, as sharing those does no harm."""
    states: dict[int, RandomStates] = {}

    @contextmanager
    def own_generators(copy: int) -> Iterator[None]:
        if copy in states:
            swap_globals(states[copy])
        else:
            seed_globals(copy)
        yield
        states[copy] = swap_globals(None)

    with ExitStack() as stack:
        runners = []
        for copy in range(copies):
            with own_generators(copy):
                runner = random_runner(replace(recipe, first_copy=copy), spec, 1, copy)
                runners.append(stack.enter_context(closing(runner)))
        for copy, runner in enumerate(runners):
            with own_generators(copy):
                runner.reset([copy])
        began, rows = time.monotonic(), [runners[0].row]
        while len(rows) <= COMPARED_STEPS and time.monotonic() - began < MAX_SECONDS / 2:
            for copy, runner in enumerate(runners):
                with own_generators(copy):
                    runner.step(runner.act())
            rows.append(runners[0].row)
    return rows


def _episode(
    recipe: EnvRecipe, spec: Spec, seed: int, findings: Findings, limit: int = MAX_STEPS, acting_seed: int | None = None
) -> list[Step]:
    """Play one episode in a new env. Returns its first rows."""
    record, began = list[Step](), time.monotonic()
    try:
        with blaming("making the env again, after closing the first, raised"):
            runner = random_runner(recipe, spec, 1, seed if acting_seed is None else acting_seed)
    except InputError as error:
        findings.breach(True, f"{error}. {ISOLATE}")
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
    living = getattr(getattr(stepper.env, "env", stepper.env), "living", [{}])[0]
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


def _outside(space: spaces.Space, value: Any) -> Iterator[tuple[bool, str]]:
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


def _first_difference(spec: Spec, one: list[Step], other: list[Step]) -> str | None:
    for t, rows in enumerate(zip(one, other, strict=False)):
        for index, group in enumerate(spec.groups):
            for slot, agent in enumerate(group.agents):
                pairs = zip(*(leaves(row.groups[index]._replace(labels={})) for row in rows), strict=True)
                if not all(np.array_equal(a[0, slot], b[0, slot]) for a, b in pairs):
                    return f"{agent!r} saw or earned something else at step {t}"
    return None
