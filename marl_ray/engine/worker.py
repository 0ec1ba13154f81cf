"""A rollout worker: some envs and a copy of the policy. It imports torch only if the policy or the feed needs it."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from marl_ray.config.plan import Plan, env_recipe
from marl_ray.data.episodes import scores
from marl_ray.data.seeds import Stream, draw_seed, draw_seeds, seed_globals
from marl_ray.data.stage import Stage
from marl_ray.data.status import alive
from marl_ray.data.trajectory import Step, Trajectory, blank_step, copy_arrays, row_of
from marl_ray.engine.feeds.registry import make_sender
from marl_ray.engine.lineup import Lineup
from marl_ray.engine.matchmaking import Matchmaker
from marl_ray.engine.parts import Part, Permit, Place
from marl_ray.engine.remarks import Remarks
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.naming import find_factory
from marl_ray.envs.stepper import Stepper
from marl_ray.nets.numpy_actor import NumpyPolicy
from marl_ray.support.errors import EnvBreachError
from marl_ray.support.stopwatch import timed
from marl_ray.support.turns import to_the_end

PATIENT_STEPS = 10_000  # an episode that lasts longer may never end, so a new stage does not wait for it


class Worker:
    def __init__(self, plan: Plan, place: Place, policy: Any = None) -> None:
        """`place` sets its seeds. It makes a policy of its own unless it is given one."""
        self._plan, self._place = plan, place
        self._stage = self._coming = plan.stage
        self._slot, self.remarks = place[1] if len(place) > 1 else 0, Remarks(plan)
        self._sender = make_sender(plan)
        self._policy: Any = policy or self._make_policy()
        self.matchmaker = Matchmaker(plan, self._make_policy) if plan.config.self_play else None
        self._unseen_labels = {name for name, _ in plan.spec.labels}
        self.version = -1
        self._serial = 0
        self._stepper: Stepper | None = None

    def _make_policy(self) -> Any:
        return NumpyPolicy(self._plan.blueprints) if self._plan.blueprints else self._plan.make_policy()

    def load(self, version: int, weights: Mapping[str, np.ndarray]) -> None:
        self._policy.load_weights(self._sender.load(weights))
        self.version = version

    def enter(self, stage: Stage) -> None:
        """In another stage the envs are made anew, and episodes under way are dropped."""
        self._coming = stage
        if (stage.number, stage.env_kwargs) != (self._stage.number, self._stage.env_kwargs):
            if self._too_soon_for(stage):
                return
            self.close()
        self._stage = stage

    def _too_soon_for(self, stage: Stage) -> bool:
        """A callback may make changes at every update. No episode would end, unless each copy first finished one."""
        if self._stepper is None or stage.position != self._stage.position or stage.number < self._stage.number:
            return False
        ages = self._stepper.ages[self._stepper.in_first_episode]
        return bool(len(ages)) and 0 < ages.max() < PATIENT_STEPS

    def prepare(self, envs: int) -> Stepper:
        """Have `envs` envs running. Episodes under way are dropped if their number changes."""
        if self._stepper is None or self._stepper.count != envs:
            self.close()
            place = [*self._place, envs, *([self._stage.number] if self._stage.number > 1 else [])]
            sampling, everyone, *seeds = draw_seeds(self._plan.config.seed, Stream.WORKER, *place, count=envs + 2)
            find_factory(self._plan.config.env)  # its module may import torch, which is then seeded too
            seed_globals(everyone)
            recipe = env_recipe(self._plan.config, self._stage, self._plan.worker_owner(self._slot))
            episodic = self._plan.episodic
            recipe = replace(recipe, final_limits=episodic, keeps_turns=self._plan.keeps_turns and not episodic)
            self._stepper = self._start(recipe, seeds, sampling)
            seed_globals(draw_seed(everyone, Stream.WORKER))  # making the envs may have imported torch
            self._stepper.reset(seeds, self._last_row)
            self._serial += 1
        return self._stepper

    def _start(self, recipe: EnvRecipe, seeds: Sequence[int], sampling: int) -> Stepper:
        """Make the envs, and all that goes with their number."""
        self._last_row = blank_step(self._plan.spec, len(seeds))
        stepper, generator = Stepper(recipe, len(seeds)), self._policy.make_generator(sampling)
        self._lineup = Lineup(self._plan.spec, len(seeds), self._policy, generator, stepper.env)
        if self.matchmaker:
            self.matchmaker.start(self._lineup, draw_seed(sampling, Stream.LEAGUE))
        return stepper

    def collect(self, permit: Permit) -> Part:
        return to_the_end(self.collecting(permit))

    def collecting(self, permit: Permit) -> Generator[int, None, Part]:
        """`collect` a row at a time. It yields the steps taken so far. Close it if you give it up."""
        self.enter(self._coming)
        stepper = self.prepare(permit.envs)
        trajectory = yield from self._rolling_out(stepper)
        steps = self._on_host(stepper, trajectory.steps)
        env_steps = int(alive(steps.status[:-1]).sum())  # a restart is no step
        episodes, games = stepper.take_episodes(), None
        if self.matchmaker:
            episodes, games = self.matchmaker.take(episodes)
        self._check_labels(steps, ended=len(episodes.lengths) > 0)
        self.remarks.see(stepper.env, episodes)
        payload = self._sender.payload(trajectory)
        self.remarks.see_payload(payload)
        self._serial += 1
        origin = (*self._place, self._serial)
        return Part(permit, payload, self.version, env_steps, episodes, origin, self._slot, self._stage.number, games)

    def close(self) -> None:
        if self._stepper is not None:
            stepper, self._stepper = self._stepper, None
            stepper.close()

    def running_score(self) -> float | None:
        """The mean score so far of the episodes that are under way."""
        if self._stepper is None:
            return None
        return float(scores(self._plan.spec, self._stepper.unfinished(), self._plan.config.score).mean())

    def roll_out(self, stepper: Stepper) -> Trajectory:
        return to_the_end(self._rolling_out(stepper))

    def _rolling_out(self, stepper: Stepper) -> Generator[int, None, Trajectory]:
        trajectory, length = self._plan.blank_trajectory(stepper.count), self._plan.batch_length
        trajectory.version[:] = self.version
        row = row_of(trajectory.steps, 0)
        copy_arrays(row, self._last_row)
        self._record_age(trajectory, 0, stepper.ages)
        steps, lineup = 0, self._lineup
        if trajectory.own is not None:
            trajectory.own[0] = lineup.hosted
        for t in range(length):
            restarting, memory = stepper.ended, lineup.memory
            steps += stepper.count - int(np.count_nonzero(restarting))
            with timed("inference"):
                choices = lineup.act(row)
            self._record(trajectory, t, [it.actions for it in choices], [it.log_probs for it in choices], memory)
            row = row_of(trajectory.steps, t + 1)
            with timed("env"):
                stepper.step([choice.env_actions for choice in choices], row)
            self._record_age(trajectory, t + 1, stepper.ages)
            if self.matchmaker and trajectory.own is not None:
                self.matchmaker.pair(restarting)
                self.matchmaker.note(stepper.scored)
                trajectory.own[t + 1] = lineup.hosted
            try:
                yield steps
            except GeneratorExit:  # the learner was lost, but the envs have moved on
                copy_arrays(self._last_row, row)
                raise
        copy_arrays(self._last_row, row)
        return trajectory

    def _record(
        self, trajectory: Trajectory, t: int, actions: Sequence[Any], log_probs: Sequence[Any], memory: Sequence[Any]
    ) -> None:
        """Each group's decisions in row t, and the memory that entered it if that row's is kept."""
        remembered_rows = (0, self._plan.batch_length - self._plan.burn_in)
        for index, decisions in enumerate(trajectory.decisions):
            decisions.actions[t], decisions.log_probs[t] = actions[index], log_probs[index]
            if t in remembered_rows:
                for stored, stored_row in zip(decisions.memory, remembered_rows, strict=False):
                    if t == stored_row:
                        stored[:] = memory[index][..., : stored.shape[-1]]

    def _record_age(self, trajectory: Trajectory, t: int, ages: Any) -> None:
        if trajectory.steps.age is not None:
            trajectory.steps.age[t] = ages

    def _on_host(self, stepper: Stepper, steps: Step) -> Step:
        """As much of a rollout as is needed to count its steps and to check its labels."""
        return steps

    def _check_labels(self, steps: Step, ended: bool) -> None:
        """A loss without labels would be zero for ever, and nobody would notice."""
        for name in sorted(self._unseen_labels):
            if not all(np.isnan(group.labels[name]).all() for group in steps.groups):
                self._unseen_labels.remove(name)
            elif ended:
                raise EnvBreachError(f"the model wants the label {name!r}, but no info of a whole episode had it.")
