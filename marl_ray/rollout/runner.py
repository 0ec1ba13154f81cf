"""The one loop in which policies meet envs: for training, evaluation, videos, tournaments, the survey and `check`."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from marl_ray.data.spec import Spec
from marl_ray.data.trajectory import Choice, Step, blank_step
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.random_play import RandomPolicy
from marl_ray.envs.stepper import Stepper
from marl_ray.rollout.mapping import Acting, PolicyMapping, Rng

Timer = Callable[[str], AbstractContextManager[object]]


class Runner:
    """`seat`, `reset`, and then `step(act())` for as long as is wanted. An episode that has ended starts again."""

    mapping: PolicyMapping
    row: Step  # the latest

    def __init__(self, stepper: Stepper, spec: Spec, timer: Timer = nullcontext) -> None:
        """Rows are made for `spec`, which may ask for labels or float64 where the env's own does not."""
        self.stepper, self._spec, self._timer = stepper, spec, timer

    def seat(self, policy: Acting, generator: Rng = None) -> PolicyMapping:
        """Give every seat to `policy`, with a blank memory. Others may then take some through the mapping."""
        self.mapping = PolicyMapping(self._spec, self.stepper.count, policy, generator, self.stepper.env)
        return self.mapping

    def reset(self, seeds: Sequence[int], out: Step | None = None) -> None:
        self.row = out or blank_step(self._spec, self.stepper.count)
        self.stepper.reset(seeds, self.row)

    def act(self) -> list[Choice]:
        with self._timer("inference"):
            return self.mapping.act(self.row)

    def step(self, choices: Sequence[Choice], out: Step | None = None) -> None:
        """The next row is written into `out`, which must be blank, or else into new arrays."""
        self.row = out or blank_step(self._spec, self.stepper.count)
        with self._timer("env"):
            self.stepper.step([choice.env_actions for choice in choices], self.row)

    def close(self) -> None:
        self.stepper.close()


def random_runner(recipe: EnvRecipe, spec: Spec, copies: int, seed: int) -> Runner:
    runner = Runner(Stepper(recipe, copies), spec)
    runner.seat(RandomPolicy(spec, seed))
    return runner
