"""Drives an env on tensors. A step reads nothing on the host: checks and scores wait for the rollout's end."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from marl_ray.data.status import Array, acts, alive
from marl_ray.data.trajectory import Step, map_arrays, row_of
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.stepper import Stepper
from marl_ray.support import heartbeat


class TensorStepper(Stepper):
    """The arrays that it inherits stand as of the last `settle`."""

    def __init__(self, recipe: EnvRecipe, count: int) -> None:
        super().__init__(recipe, count)
        self._restart: Array = torch.zeros(count, dtype=torch.bool, device=recipe.device)
        self._ages = torch.zeros(count, dtype=torch.int64, device=recipe.device)
        self._metrics: list[Mapping[str, Array]] = []  # of each step since the last `settle`

    @property
    def ages_now(self) -> Tensor:
        return self._ages

    @torch.no_grad()
    def reset(self, seeds: Sequence[int], out: Step) -> None:
        self.env.reset(seeds, out)
        self._rows = [out]  # those that have not been checked, after the one that they follow

    @torch.no_grad()
    def step(self, actions: Sequence[Array], out: Step) -> None:
        try:
            self.env.step(actions, self._restart, out)
        except Exception:  # a NaN that it gave may be the cause
            self.settle(map_arrays(lambda *rows: torch.stack(rows), *self._rows))
            raise
        heartbeat.beat()
        self._ages = (self._ages + 1) * ~self._restart
        self._cut_short(out, self._ages)
        self._end_at_limits(out)
        self._rows.append(out)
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
        self._metrics, self._rows = [], self._rows[-1:]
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
