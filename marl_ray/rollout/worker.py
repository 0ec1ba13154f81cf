"""A rollout worker: some envs and a copy of the policy. It imports torch only if the policy or its sender needs it."""

from collections.abc import Generator

import numpy as np

from marl_ray.data.episodes import scores
from marl_ray.data.seeds import Stream, draw_seed, draw_seeds, seed_globals
from marl_ray.data.spec import TAUGHT
from marl_ray.data.stage import Stage
from marl_ray.data.status import Array, alive
from marl_ray.data.trajectory import Arrays, Choice, Step, Trajectory, Tree, blank_step, copy_arrays, row_of
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.naming import find_factory
from marl_ray.envs.stepper import Stepper
from marl_ray.rollout.messages import Fragment, Permit, Place
from marl_ray.rollout.notices import Notices
from marl_ray.rollout.plan import WorkerPlan
from marl_ray.rollout.runner import Runner
from marl_ray.support.errors import EnvBreachError
from marl_ray.support.stopwatch import timed
from marl_ray.support.turns import to_the_end

PATIENT_STEPS = 10_000  # an episode that lasts longer may never end, so a new stage does not wait for it


class Worker:
    def __init__(self, plan: WorkerPlan, place: Place) -> None:
        """`place` sets its seeds."""
        self._plan, self._place, self._shape, self._spec = plan, place, plan.shape, plan.shape.spec
        self._slot = place[1] if len(place) > 1 else 0
        self._stage = self._coming = plan.stage
        self._sender, self._policy, self.seating = plan.make_sender(), plan.make_policy(), plan.make_seating()
        self.notices = Notices(self._spec, plan.score)
        self._unseen_labels = {name for name, _ in self._spec.labels} - {TAUGHT}
        self.teacher = plan.make_teacher and plan.make_teacher()  # it is dropped once nothing is learned from it
        self.version, self._serial = -1, 0
        self._runner: Runner | None = None

    def load(self, version: int, weights: Arrays) -> None:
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
        if self._runner is None or stage.position != self._stage.position or stage.number < self._stage.number:
            return False
        ages = self._runner.stepper.ages[self._runner.stepper.in_first_episode]
        return bool(len(ages)) and 0 < ages.max() < PATIENT_STEPS

    def prepare(self, envs: int) -> Runner:
        """Have `envs` envs running. Episodes under way are dropped if their number changes."""
        if self._runner is None or self._runner.stepper.count != envs:
            self.close()
            plan, stage = self._plan, self._stage
            place = [*self._place, envs, *([stage.number] if stage.number > 1 else [])]
            sampling, everyone, *seeds = draw_seeds(plan.seed, Stream.WORKER, *place, count=envs + 2)
            if not plan.envs.isolated:
                find_factory(plan.envs.name)  # its module may import torch, which is then seeded too
            seed_globals(everyone)
            stepper = self._make_stepper(plan.envs.at(stage, plan.owners.worker(self._slot)), envs)
            self._runner = runner = Runner(stepper, self._spec, timed)
            mapping = runner.seat(self._policy, self._policy.make_generator(sampling))
            self.seating.start(mapping, draw_seed(sampling, Stream.LEAGUE))
            if self.teacher:
                self.teacher.start(stepper, draw_seed(sampling, Stream.PLAYER))
            seed_globals(draw_seed(everyone, Stream.WORKER))  # making the envs may have imported torch
            self._last_row = self._placed(blank_step(self._spec, envs))
            runner.reset(seeds, self._last_row)
            self._serial += 1
        return self._runner

    def collect(self, permit: Permit) -> Fragment:
        return to_the_end(self.collecting(permit))

    def collecting(self, permit: Permit) -> Generator[int, None, Fragment]:
        """`collect` a row at a time. It yields the steps taken so far. Close it if you give it up."""
        self.enter(self._coming)
        runner = self.prepare(permit.envs)
        trajectory = yield from self.rolling_out(runner)
        steps = self._on_host(runner.stepper, trajectory.steps)
        env_steps = int(alive(steps.status[:-1]).sum())  # a restart is no step
        episodes, games = self.seating.take(runner.stepper.take_episodes())
        self._check_labels(steps, ended=len(episodes.lengths) > 0)
        payload = self._sender.payload(trajectory)
        self.notices.see(runner.stepper, episodes, self._sender.notices)
        self._serial += 1
        origin, stage = (*self._place, self._serial), self._stage.number
        return Fragment(permit, payload, self.version, env_steps, episodes, origin, self._slot, stage, games)

    def rolling_out(self, runner: Runner) -> Generator[int, None, Trajectory]:
        stepper, mapping, steps = runner.stepper, runner.mapping, 0
        trajectory = self._blank(stepper.count)
        trajectory.version[:] = self.version
        copy_arrays(row_of(trajectory.steps, 0), runner.row)
        self._record_row(trajectory, 0, runner)
        try:
            for t in range(self._shape.length):
                restarting, memory = stepper.ended, mapping.memory
                if self.teacher:
                    self.teacher.label(runner.row, row_of(trajectory.steps, t))
                choices = runner.act()
                self._record_decisions(trajectory, t, choices, memory)
                runner.step(choices, row_of(trajectory.steps, t + 1))
                self.seating.stepped(restarting, stepper.scored)
                self._record_row(trajectory, t + 1, runner)
                steps += stepper.count - int(np.count_nonzero(restarting))
                yield steps
        finally:  # the trajectory is another's from now on. Even if it is given up, the envs have moved on.
            copy_arrays(self._last_row, runner.row)
            runner.row = self._last_row
        return trajectory

    def running_score(self) -> float | None:
        """The mean score so far of the episodes that are under way."""
        if self._runner is None or self._plan.score is None:
            return None
        return float(scores(self._spec, self._runner.stepper.unfinished(), self._plan.score).mean())

    def close(self) -> None:
        if self._runner is not None:
            runner, self._runner = self._runner, None
            runner.close()

    def _make_stepper(self, recipe: EnvRecipe, envs: int) -> Stepper:
        return Stepper(recipe, envs)

    def _placed(self, arrays: Tree) -> Tree:
        """Where its envs are."""
        return arrays

    def _blank(self, envs: int) -> Trajectory:
        return self._shape.blank(envs)

    def _on_host(self, stepper: Stepper, steps: Step) -> Step:
        """As much of a rollout as is needed to count its steps and to check its labels."""
        return steps

    def _record_row(self, trajectory: Trajectory, t: int, runner: Runner) -> None:
        if trajectory.steps.age is not None:
            trajectory.steps.age[t] = runner.stepper.ages_now
        if trajectory.steps.costs is not None:
            trajectory.steps.costs[t] = runner.stepper.costs
        if trajectory.own is not None:
            trajectory.own[t] = runner.mapping.own

    def _record_decisions(self, trajectory: Trajectory, t: int, choices: list[Choice], memory: list[Array]) -> None:
        """With the memory that entered row t, if that row's is kept."""
        remembered_rows = (0, self._shape.length - self._shape.burn_in)
        for decisions, choice, own in zip(trajectory.decisions, choices, memory, strict=True):
            decisions.actions[t], decisions.log_probs[t] = choice.actions, choice.log_probs
            if t in remembered_rows:
                for stored, stored_row in zip(decisions.memory, remembered_rows, strict=False):
                    if t == stored_row:
                        stored[:] = own[..., : stored.shape[-1]]

    def _check_labels(self, steps: Step, ended: bool) -> None:
        """A loss without labels would be zero for ever, and nobody would notice."""
        for name in sorted(self._unseen_labels):
            if not all(np.isnan(group.labels[name]).all() for group in steps.groups):
                self._unseen_labels.remove(name)
            elif ended:
                raise EnvBreachError(f"the model wants the label {name!r}, but no info of a whole episode had it.")
