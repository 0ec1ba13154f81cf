"""Evaluation with any mix of trained, random and scripted groups."""

from collections.abc import Callable, Collection
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from marl_ray import Config
from marl_ray.data.episodes import episode_metrics, scores
from marl_ray.data.seeds import Stream
from marl_ray.data.trajectory import Choice
from marl_ray.envs.from_config import env_recipe
from marl_ray.envs.random_play import RandomPolicy
from marl_ray.models.restoring import resized, restore_policy
from marl_ray.rollout.evaluation import Evaluation
from marl_ray.rollout.mapping import Player
from marl_ray.runs.folder import find_checkpoint
from marl_ray.support.turns import to_the_end


@dataclass
class Scripted:
    script: Callable
    env: object

    def blank_memory(self, envs: int) -> list:
        return []

    def act(self, step, memory, generator) -> list[Choice]:
        return [Choice(actions, None, None, None, {}) for actions in self.script(self.env)]


def play(
    settings: dict,
    episodes: int,
    run: Path | None = None,
    random: Collection[str] = (),
    script: Callable | None = None,
    model: str | None = None,
    explore: bool = False,
) -> dict[str, float]:
    """Groups are played by `script`, or by `run` unless they are named in `random`, or else at random."""
    checkpoint = run and find_checkpoint(run)
    config = Config.parse(settings | ({"groups": checkpoint.config["groups"]} if checkpoint else {}))
    spec = replace(env_recipe(config).probe(), labels=checkpoint.spec.labels if checkpoint else ())
    explore = bool(checkpoint and (explore or checkpoint.samples))
    with closing(Evaluation(env_recipe(config), spec, episodes, 0, Stream.EVALUATION)) as evaluation:
        policy, players = RandomPolicy(spec, 0), []
        if script:
            policy = Scripted(script, evaluation.runner.stepper.env)
        elif checkpoint:
            seats = np.array([group.name in random for group in spec.groups for _ in group.agents])
            policy, players = restore_policy(resized(checkpoint, spec), model), [(Player(policy), seats)] * bool(random)
        played = to_the_end(evaluation.play(policy, explore, players))
    lost = {f"lost/{group.name}": float(np.mean(scores(spec, played, group.name) < 0)) for group in spec.groups}
    return episode_metrics(spec, played, config.score) | lost
