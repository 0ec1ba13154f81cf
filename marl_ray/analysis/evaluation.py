"""Play on seeds that training never sees."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from marl_ray.config.layers import merge
from marl_ray.config.schema import Config
from marl_ray.data.episodes import Episodes, join_episodes
from marl_ray.data.seeds import Stream, draw_seeds, seed_globals
from marl_ray.data.spec import Spec
from marl_ray.data.trajectory import Choice, GroupStep, blank_step, map_arrays, rows
from marl_ray.engine.lineup import Acting, Guest, Lineup
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.stepper import Stepper
from marl_ray.nets.actor import Actor
from marl_ray.nets.policy import Policy
from marl_ray.runs.checkpoints import Checkpoint
from marl_ray.support.errors import InputError
from marl_ray.support.user_code import file_of, portable

MAX_EPISODE_STEPS = 100_000


class EndlessEpisodeError(InputError):
    pass


class Played(NamedTuple):
    """How far an evaluation has come."""

    episodes: int
    steps: int


def task_of(checkpoint: Checkpoint, given: Mapping[str, Any]) -> Config:
    """The run's settings under those that are given. Its env is at the checkpoint's stage, unless they differ."""
    config = Config.parse(checkpoint.config | {"env": portable(checkpoint.config["env"])} | dict(given))
    staged = {} if "env_kwargs" in given else checkpoint.snapshot.stage.env_kwargs
    if "env" not in given and (file := file_of(config.env)) and not file.exists():
        raise InputError(
            f"the run's env is {config.env}, and there is no {file} here. Run this from the folder that it was "
            "trained in, or say where the file is now with --env."
        )
    return config.model_copy(update={"env_kwargs": merge(config.env_kwargs, staged), "curriculum": ()})


class Evaluation:
    """A fixed set of episodes, which any number of policies can play in turn."""

    def __init__(
        self, recipe: EnvRecipe, spec: Spec, episodes: int, seed: int, stream: Stream, alone: bool = False
    ) -> None:
        """With `alone`, one env plays them one after another, to be watched."""
        most = 1 if alone or recipe.heavy else 1024 if spec.batched else 64 if spec.native else 8
        count = math.ceil(episodes / math.ceil(episodes / most))
        self._seeds = draw_seeds(seed, stream, count=count)
        seed_globals(self._seeds[0])
        self._spec, self.stepper = spec, Stepper(recipe, count)
        self.played = Played(0, 0)
        # A quota for each env. Taking the first episodes to finish would favour short ones.
        self._quotas = np.array([len(range(env, episodes, count)) for env in range(count)])
        self._limit = recipe.max_episode_steps or MAX_EPISODE_STEPS

    def play(
        self,
        host: Acting,
        explore: bool = False,
        guests: Sequence[tuple[Guest, np.ndarray]] = (),
        salt: int = 0,
    ) -> Iterator[Episodes | None]:
        """Yields None after every row, so that the caller can pause or watch, and lastly the episodes.

        Each of `guests` takes its seats [agents] from `host`. With a `salt`, the episodes are other ones.
        """
        stepper, remaining, played = self.stepper, self._quotas.copy(), []
        seeds = draw_seeds(self._seeds[0], Stream.LEAGUE, salt, count=stepper.count) if salt else self._seeds
        generator = torch.Generator().manual_seed(seeds[0]) if explore else None
        lineup = Lineup(self._spec, stepper.count, host, generator)
        for guest, seats in guests:
            lineup.seat(guest, slice(None), seats)
        self.row = row = blank_step(self._spec, stepper.count)
        seed_globals(seeds[0])
        stepper.reset(seeds, row)
        self.played = Played(0, 0)
        actors = host.actors if isinstance(host, Policy) else ()
        yield None
        while remaining.any():
            choices = lineup.act(row)
            for actor, step, choice, where in zip(actors, row.groups, choices, self._spec.slices, strict=False):
                if lineup.hosted[0, where].all():
                    self._measure(actor, step, choice)
            self.row = row = blank_step(self._spec, stepper.count)
            stepper.step([choice.env_actions for choice in choices], row)
            finished, wanted = stepper.take_episodes(), remaining[stepper.scored] > 0
            if wanted.any():
                played.append(rows(finished, wanted))
                remaining -= stepper.scored & (remaining > 0)
            done = int(self._quotas.sum() - remaining.sum())
            self.played = Played(done, self.played.steps + stepper.count)
            if stepper.ages.max() > self._limit:
                raise EndlessEpisodeError(
                    f"an evaluation episode had not ended after {self._limit:,} steps. Give --max-episode-steps."
                )
            yield None
        yield join_episodes(self._spec, played)

    def close(self) -> None:
        self.stepper.close()

    @torch.inference_mode()
    def _measure(self, actor: Actor, step: GroupStep, choice: Choice) -> None:
        if actor.custom:
            labels, status = map_arrays(lambda array: torch.from_numpy(array[None]), (step.labels, step.status))
            for name, (values, counts) in actor.custom.judge("metrics", choice.predictions, labels, status).items():
                self.stepper.tally(f"model/{name}", torch.where(counts, values, torch.nan)[0].numpy())
