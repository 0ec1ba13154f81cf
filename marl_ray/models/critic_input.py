"""What critics and mixers are shown."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from marl_ray.data.spec import Spec
from marl_ray.data.status import has_future, waits
from marl_ray.data.trajectory import Step
from marl_ray.models.actor import Actor, Inputs, Unrolled
from marl_ray.models.attention import MESSAGE_SIZE
from marl_ray.models.clock import FEATURES, Clock
from marl_ray.models.layers import side_by_side
from marl_ray.models.normaliser import InputNormaliser
from marl_ray.models.sets import LEAST_WIDTH, SetNormaliser, StateReader


class CriticInput(nn.Module):
    """An agent's view is whether it is there, what it observes, and what its policy remembers.

    A value that ignored what the policies remember would bias the advantages. Pictures and observed sets are seen
    through the policy's own encoders. Where `needs_unroll` is false, None may stand for a group's `Unrolled`.
    """

    def __init__(
        self,
        spec: Spec,
        actors: Sequence[Actor],
        central: bool,
        normalise: bool,
        clock: Clock | None,
        memory: bool = True,
    ) -> None:
        """Messages tell a `central` critic nothing new, so it is not shown them."""
        super().__init__()
        normalise &= central
        self.clock, ticks = clock, FEATURES if clock else 0
        self._perceived = [it.percept_size - (MESSAGE_SIZE if central and it.voice else 0) for it in actors]
        self._central, self._turns, self._has_state = central, spec.turn_based, spec.state_size is not None
        self._observed = [actor.observation_size for actor in actors]
        self._remembered = [actor.width if memory and actor.core else 0 for actor in actors]
        self.normaliser = InputNormaliser(spec.state_size, spec.doubles) if normalise and spec.state_size else None
        self._state_size, self._state_sets = spec.state_size or 0, spec.state_sets
        self.set_normaliser = SetNormaliser(spec.state_sets, normalise)
        self.state_size = ticks + self._state_size + LEAST_WIDTH * len(spec.state_sets.shapes)  # once it has been read
        self.needs_unroll = any(self._remembered) or any(self._perceived)
        self.own_sizes, self.joint_size = [], self.state_size
        for actor, perceived, remembered in zip(actors, self._perceived, self._remembered, strict=True):
            self.own_sizes.append(1 + actor.input_size + perceived + remembered + ticks * (not central))
            seen = 0 if self._has_state else actor.observation_size + perceived
            self.joint_size += actor.agents * (1 + self._turns + seen + remembered)

    def make_reader(self) -> StateReader:
        """Each network that is given `joint` or `state` passes it through one of these first."""
        return StateReader(self._state_sets)

    def observe(self, steps: Step) -> None:
        if self.normaliser is not None and steps.state is not None:
            self.normaliser.update(steps.state[..., : self._state_size], has_future(steps.status).unsqueeze(-1))
        if self._state_sets.shapes:
            self.set_normaliser.observe(self._sets_of(steps), has_future(steps.status))

    def own(self, steps: Step, inputs: Sequence[Inputs], unrolled: Sequence[Unrolled | None]) -> list[Tensor]:
        """Each group's [T, B, N, own_size]. An agent that has gone keeps its id."""
        views = []
        for index, (group, x) in enumerate(zip(steps.groups, inputs, strict=True)):
            view = self._view(index, group.status, x, unrolled[index], sees=True, turns=False)
            parts = [view, x.vector[..., self._observed[index] :]]
            if self.clock and not self._central:  # a central critic has it in the state
                parts.append(self.clock(steps.age).unsqueeze(-2).expand(*view.shape[:-1], -1))
            views.append(side_by_side(parts))
        return views

    def joint(self, steps: Step, inputs: Sequence[Inputs], unrolled: Sequence[Unrolled | None]) -> Tensor:
        """[T, B, ...]: every agent's view, with the env's state in place of the observations if it has one."""
        views = [
            self._view(index, group.status, x, unrolled[index], not self._has_state, self._turns).flatten(2)
            for index, (group, x) in enumerate(zip(steps.groups, inputs, strict=True))
        ]
        return side_by_side([*views, self.state(steps)])

    def state(self, steps: Step) -> Tensor:
        """[T, B, ...] any clock, and then the env's state, normalised, if it has one."""
        flat = self._env_state(steps)
        return side_by_side([self.clock(steps.age), flat]) if self.clock else flat

    def _env_state(self, steps: Step) -> Tensor:
        if steps.state is None:
            return steps.status.new_zeros((*steps.status.shape, 0), dtype=torch.float32)
        flat = steps.state[..., : self._state_size]
        flat = self.normaliser.bounded(flat) if self.normaliser else flat.float()
        if not self._state_sets.shapes:
            return flat
        sets = self.set_normaliser(self._sets_of(steps), trim=False)
        return torch.cat([flat, *(it.flatten(-2) for it in sets.values())], -1)

    def _sets_of(self, steps: Step) -> dict[str, Tensor]:
        assert steps.state is not None
        return self._state_sets.split(steps.state[..., self._state_size :].float())

    def _view(self, group: int, status: Tensor, x: Inputs, run: Unrolled | None, sees: bool, turns: bool) -> Tensor:
        present = has_future(status).unsqueeze(-1).float()
        parts = [present] + ([waits(status).unsqueeze(-1).float()] if turns else [])
        if sees:
            parts.append(x.vector[..., : self._observed[group]])
            parts += [run.percept[..., : self._perceived[group]]] if run and run.percept is not None else []
        if run and self._remembered[group]:
            parts.append(run.features.detach())
        return torch.cat(parts, -1).mul_(present)
