"""Plays episodes, and writes them as a dataset."""

import json
from contextlib import closing
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from gymnasium import spaces

from marl_ray.data.actions import flat_actions
from marl_ray.data.seeds import Stream, draw_seeds, seed_globals
from marl_ray.data.spaces import image_shape, parts
from marl_ray.data.spec import AgentId, Group, Spec
from marl_ray.data.status import Status
from marl_ray.data.trajectory import VECTOR, GroupStep
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.random_play import RandomPolicy
from marl_ray.envs.stepper import Stepper
from marl_ray.logs.tables import SPEC_KEY
from marl_ray.rollout.evaluation import MAX_EPISODE_STEPS, most_copies
from marl_ray.rollout.mapping import Player
from marl_ray.rollout.runner import Runner
from marl_ray.support.errors import InputError
from marl_ray.support.values import Values

NUMBERS = pa.list_(pa.float64())
COLUMNS = {"episode": pa.int64(), "step": pa.int64(), "agent": pa.string(), "observation": NUMBERS, "action": NUMBERS}
COLUMNS |= {"reward": pa.float64(), "terminated": pa.bool_(), "truncated": pa.bool_(), "mask": pa.list_(pa.bool_())}
FLUSHED_ROWS = 20_000


def record_episodes(
    recipe: EnvRecipe, spec: Spec, player: Player, seed: int, episodes: range, file: Path
) -> np.ndarray:
    """Returns each one's return, summed over agents. Episode k has the same seed however they are shared out."""
    seeds, returns, lines = draw_seeds(seed, Stream.RECORDING, count=episodes.stop), [], list[Values]()
    copies = min(len(episodes), most_copies(recipe, spec, [player]), 64)
    schema = pa.schema(COLUMNS, {SPEC_KEY: json.dumps(replace(spec, labels=(), state_size=None).to_json())})
    draft = file.with_name(f".{file.name}")
    seed_globals(seeds[episodes.start])
    with (
        closing(Runner(Stepper(recipe, copies), spec)) as runner,
        pyarrow.parquet.ParquetWriter(draft, schema) as writer,
    ):
        for first in episodes[::copies]:
            numbers = range(first, min(first + copies, episodes.stop))
            runner.seat(RandomPolicy(spec, seed)).seat(player, slice(None), np.ones(len(spec.agents), bool))
            runner.reset([seeds[numbers[min(it, len(numbers) - 1)]] for it in range(copies)])
            for own, earned in _wave(runner, spec, numbers, recipe.max_episode_steps or MAX_EPISODE_STEPS):
                returns.append(earned)
                lines += own
            if len(lines) >= FLUSHED_ROWS or numbers.stop == episodes.stop:
                writer.write_table(pa.Table.from_pylist(lines, schema))
                lines = []
    draft.replace(file)
    return np.array(returns)


def _wave(runner: Runner, spec: Spec, numbers: range, limit: int) -> list[tuple[list[Values], float]]:
    """The lines and the return of one episode in each copy. One whose process died is left out.

    The lines lack what an agent earns before its first move, which no action of its own has caused.
    """
    lines: dict[int, list[Values]] = {copy: [] for copy in range(len(numbers))}
    moves: dict[tuple[int, AgentId], Values] = {}  # each agent's latest, to which later rewards are credited
    playing, t, returns = set(lines), 0, np.zeros(len(numbers))
    while playing:
        if t > limit:
            raise InputError(f"an episode had not ended after {limit:,} steps. Give --max-episode-steps.")
        row, choices = runner.row, runner.act()
        for group, step, choice in zip(spec.groups, row.groups, choices, strict=True):
            actions = flat_actions(group.action_space, choice.env_actions, step.status.shape)
            observed = _flat_observations(group, step)
            for copy, slot in product(sorted(playing), range(len(group.agents))):
                status, key = step.status[copy, slot], (copy, group.agents[slot])
                line = {"episode": numbers[copy], "step": t, "agent": str(key[1]), "observation": observed[copy, slot]}
                returns[copy] += step.rewards[copy, slot]
                if move := moves.get(key):
                    move["reward"] += float(step.rewards[copy, slot])
                    if status in (Status.TERMINATED, Status.TRUNCATED) and not (
                        move["terminated"] or move["truncated"]
                    ):
                        move["terminated" if status == Status.TERMINATED else "truncated"] = True
                        lines[copy].append(line | {"terminated": False, "truncated": False})
                if status == Status.ACTIVE:
                    moves[key] = line | {"action": actions[copy, slot].astype(float), "reward": 0.0}
                    moves[key] |= {"terminated": False, "truncated": False}
                    moves[key]["mask"] = None if step.masks is None or not group.choices else step.masks[copy, slot]
                    lines[copy].append(moves[key])
        for copy in playing & set(np.flatnonzero(runner.stepper.ended).tolist()):
            playing.remove(copy)
            if not runner.stepper.scored[copy]:
                del lines[copy]
        if playing:
            runner.step(choices)
        t += 1
    return [(own, float(returns[copy])) for copy, own in lines.items()]


def _flat_observations(group: Group, step: GroupStep) -> np.ndarray:
    """In the order of `gymnasium.spaces.flatten`."""
    images, start, pieces = iter(group.images), 0, []
    for _, part in parts(group.observation_space):
        if image_shape(part):
            pieces.append(step.observations[next(images)].reshape(*step.status.shape, -1))
        else:
            pieces.append(step.observations[VECTOR][..., start : (start := start + int(spaces.flatdim(part)))])
    return np.concatenate(pieces, -1, dtype=float)
