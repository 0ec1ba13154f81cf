"""Drives an env on tensors. A step reads nothing on the host: checks and scores wait for the rollout's end."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from marl_ray.data.status import Status, acts, alive, cut_short
from marl_ray.data.trajectory import Step, map_arrays, row_of
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.stepper import Stepper
from marl_ray.support import heartbeat


class TensorStepper(Stepper):
    """The arrays that it inherits stand as of the last `settle`."""

    def __init__(self, recipe: EnvRecipe, count: int) -> None:
        super().__init__(recipe, count)
        self._restart: Any = torch.zeros(count, dtype=torch.bool, device=recipe.device)
        self.ages_now = torch.zeros(count, dtype=torch.int64, device=recipe.device)
        self._metrics: list[Mapping[str, Any]] = []  # of each step since the last `settle`

    def reset(self, seeds: Sequence[int], out: Step) -> None:
        self.env.reset(seeds, out)

    def step(self, actions: Sequence[Any], out: Step) -> None:
        self.env.step(actions, self._restart, out)
        heartbeat.beat()
        self.ages_now = (self.ages_now + 1) * ~self._restart
        if self._limit is not None:
            late = (self.ages_now >= self._limit) & alive(out.status)
            out.status.masked_fill_(late, Status.TRUNCATED)
            for step in out.groups:
                step.status.copy_(cut_short(step.status, late[:, None], self._keeps_turns))
        for status in (out.status, *(step.status for step in out.groups)) if self._final_limits else ():
            status.masked_fill_(status == Status.TRUNCATED.value, Status.TERMINATED)
        self._metrics.append(map_arrays(torch.clone, dict(self.env.metrics())))
        self._restart = ~alive(out.status)

    def settle(self, steps: Step) -> Step:
        """Check and score the rows [T+1, B, ...] of the steps since the last call. Returns their rewards and status.

        Observations come to the host only if one is at fault, to say which.
        """
        sound = bool(self._is_sound(steps))
        if sound:
            bare = tuple(group._replace(observations={}, masks=None, labels={}) for group in steps.groups)
            steps = Step(bare, None, steps.status)
        on_host, metrics = map_arrays(lambda tensor: tensor.cpu().numpy(), (steps, tuple(self._metrics)))
        self._metrics = []
        if not sound:
            self._check(row_of(on_host, 0))
        for t, measured in enumerate(metrics, 1):
            row, self.ages = row_of(on_host, t), (self.ages + 1) * ~self.ended
            if not sound:
                self._check(row)
            self._keep_score(row, measured)
        return on_host

    def _is_sound(self, steps: Step) -> Tensor:
        numbers = [it for group in steps.groups for it in (*group.observations.values(), group.rewards)]
        found = [it.isfinite().all() for it in (*numbers, steps.state) if it is not None and it.is_floating_point()]
        for group, step in zip(self.spec.groups, steps.groups, strict=True):
            for choice in () if step.masks is None else step.masks.split(list(group.choices), -1):
                found.append((choice.any(-1) | ~acts(step.status)).all())
        return torch.stack(found).all()
