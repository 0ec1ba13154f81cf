"""Drives a batched env across episodes: restarts, the time limit, checks and scores."""

from collections.abc import Mapping, Sequence

import numpy as np

from marl_ray.data.episodes import COST, OUTCOME, Episodes, join_episodes
from marl_ray.data.status import TRUNCATED_WAITING, Array, Status, acts, alive, cut_short
from marl_ray.data.trajectory import Step
from marl_ray.envs.loading import EnvRecipe
from marl_ray.support import heartbeat
from marl_ray.support.errors import EnvBreachError


class Stepper:
    def __init__(self, recipe: EnvRecipe, count: int) -> None:
        self.count = count
        self.env = recipe.make(count)
        self.spec = self.env.spec
        self.ages = np.zeros(count, np.int64)  # steps into the current episode
        self.ended = np.zeros(count, bool)  # whether the latest row was an episode's last
        self.scored = np.zeros(count, bool)  # and whether that episode was played to its end
        self.in_first_episode = np.ones(count, bool)
        self._limit, self._final_limits = recipe.max_episode_steps, recipe.final_limits
        self._keeps_turns, self._cost_names = recipe.keeps_turns, recipe.costs
        self.costs = np.zeros((count, len(recipe.costs)), np.float32)  # of the latest step, over all agents
        self._returns = np.zeros((count, len(self.spec.agents)))
        self._tallies: dict[str, np.ndarray] = {}
        self._finished: list[Episodes] = []

    def reset(self, seeds: Sequence[int], out: Step) -> None:
        self.ages[:], self.ended[:], self._returns[:] = 0, False, 0
        self._finished.clear()
        self._tallies.clear()
        self.env.reset(seeds, out)
        self._check(out)

    def step(self, actions: Sequence[Array], out: Step) -> None:
        self.env.step(actions, self.ended, out)
        heartbeat.beat()
        self.ages = (self.ages + 1) * ~self.ended
        self._cut_short(out, self.ages)
        self._check(out)
        self._keep_score(out, self.env.metrics())
        self._end_at_limits(out)

    @property
    def ages_now(self) -> Array:
        """Beside the rows that it fills, on their device."""
        return self.ages

    def _cut_short(self, out: Step, ages: Array) -> None:
        """Apply the time limit, to arrays or to tensors."""
        if self._limit is not None:
            late = (ages >= self._limit) & alive(out.status)
            out.status[:] = cut_short(out.status, late, keep_turn=False)
            for step in out.groups:
                step.status[:] = cut_short(step.status, late[:, None], self._keeps_turns)
        for step in out.groups if self.spec.turn_based and not self._keeps_turns else ():
            step.status[:] -= (step.status == TRUNCATED_WAITING) * (TRUNCATED_WAITING - Status.TRUNCATED.value)

    def _end_at_limits(self, out: Step) -> None:
        """An episode that a crash cut short still had a future."""
        for status in (out.status, *(step.status for step in out.groups)) if self._final_limits else ():
            limited = status == Status.TRUNCATED.value
            if self.env.spoiled is not None:
                limited[self.env.spoiled] = False
            status += limited  # TERMINATED is the next

    def _keep_score(self, out: Step, metrics: Mapping[str, np.ndarray]) -> None:
        for step, where in zip(out.groups, self.spec.slices, strict=True):
            self._returns[:, where] += step.rewards
        for name, values in metrics.items():
            if (named := name.startswith(OUTCOME)) and name in self._tallies:
                self._tallies[name][np.isfinite(values).reshape(self.count, -1).any(1)] = 0
            self.tally(name if named else f"env/{name}", values)
        for index, name in enumerate(self._cost_names):
            values = np.reshape(metrics.get(name, np.zeros(self.count)), (self.count, -1))
            self.costs[:, index] = np.nansum(values, 1) * ~self.ended
            self._tallies.setdefault(f"{COST}{name}", np.zeros((self.count, 2)))[:, 0] += self.costs[:, index]
        self.ended = self.scored = ~alive(out.status)
        if self.ended.any():
            self.in_first_episode &= ~self.ended
            if self.env.spoiled is not None:
                self.scored = self.ended & ~self.env.spoiled
            tallies = {name: tally[self.scored] for name, tally in self._tallies.items()}
            for name in self._cost_names:  # so that its mean is over episodes
                tallies[f"{COST}{name}"][:, 1] = 1
            self._finished.append(Episodes(self._returns[self.scored], self.ages[self.scored], tallies))
            for running in (self._returns, *self._tallies.values()):
                running[self.ended] = 0

    def tally(self, name: str, values: np.ndarray) -> None:
        """Count the finite `values` [B, ...] of the step being taken towards each episode's mean. A restart is none."""
        values = np.reshape(values, (self.count, -1))
        counted = np.isfinite(values) & ~self.ended[:, None]
        tally = self._tallies.setdefault(name, np.zeros((self.count, 2)))
        tally += np.stack([np.where(counted, values, 0).sum(1), counted.sum(1)], 1)

    def unfinished(self) -> Episodes:
        return Episodes(self._returns, self.ages, {})

    def take_episodes(self) -> Episodes:
        """The episodes that have finished since the last call, by row and then by env."""
        finished, self._finished = self._finished, []
        return join_episodes(self.spec, finished)

    def close(self) -> None:
        self.env.close()

    def _check(self, out: Step) -> None:
        for group, step in zip(self.spec.groups, out.groups, strict=True):
            named = [("observation", array) for array in step.observations.values()] + [("reward", step.rewards)]
            for name, array in named:
                if array.dtype != np.uint8 and not np.isfinite(array).all():
                    where = tuple(np.argwhere(~np.isfinite(array))[0])
                    raise self._breach(where[0], f"the {name} of {group.agents[where[1]]!r} has {_word(array[where])}")
            if step.masks is None or step.masks.all():
                continue
            open_choices = np.logical_or.reduceat(step.masks, np.cumsum([0, *group.choices[:-1]]), -1)
            if (stuck := acts(step.status) & ~open_choices.all(-1)).any():
                copy, slot = np.argwhere(stuck)[0]
                raise self._breach(copy, f"the action mask of {group.agents[slot]!r} allows no action")
        if out.state is not None and not np.isfinite(out.state).all():
            copy, index = np.argwhere(~np.isfinite(out.state))[0]
            raise self._breach(copy, f"the global state has {_word(out.state[copy, index])}")

    def _breach(self, copy: int, what: str) -> EnvBreachError:
        return EnvBreachError(f"{what}, at step {self.ages[copy]} of an episode.")


def _word(value: float) -> str:
    return "NaN" if np.isnan(value) else "an infinity"
