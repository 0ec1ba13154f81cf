"""A user's `torch.nn.Module` as an actor's encoder or whole policy. docs/models.md is its contract."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from marl_ray.data.spec import TAUGHT
from marl_ray.data.status import Status, alive, has_future
from marl_ray.data.trajectory import map_arrays, rows
from marl_ray.models.memory import carry, keep_float32
from marl_ray.support.errors import InputError

FROZEN = "frozen_by_marl_ray"  # an attribute of the parts that `model.frozen` names


class ModelShapes(NamedTuple):
    """The first argument of a model's constructor. One model is made for each group."""

    group: str
    agents: int
    vector: int
    images: tuple[tuple[int, int, int], ...]  # the channels, height and width of each
    outputs: int


class ModelInputs(NamedTuple):
    """One step of B envs, for all N agents of a group."""

    vector: Tensor  # [B, N, shapes.vector] the flat observation, normalised; then any turn flag, id and last action
    images: tuple[Tensor, ...]  # each [B, N, channels, height, width] in [0, 1]
    present: Tensor  # [B, N] bool. The inputs of the others are zero.
    memory: Tensor  # [B, N, memory_size], zero at an episode's start


class ModelOutputs(NamedTuple):
    features: Tensor  # [B, N, any width], for the critic and, unless there are `outputs`, for the rest of the policy
    outputs: Tensor | None = None  # [B, N, shapes.outputs] logits and means, or action values
    memory: Tensor | None = None  # [B, N, memory_size]
    predictions: dict[str, Tensor] | None = None  # each [B, N, ...], for the model's `losses` and `metrics`


class UserModel(nn.Module):
    """Runs the model over time, so that its memory follows the status table whatever the model does."""

    def __init__(self, model: nn.Module, shapes: ModelShapes, sees_ended: bool = False) -> None:
        super().__init__()
        if not isinstance(model, nn.Module):
            raise InputError(f"model.custom made a {type(model).__name__}, which is not a torch.nn.Module.")
        self.model, self._sees_ended = model, sees_ended
        self.memory_size = int(getattr(model, "memory_size", 0))
        leading = (2, shapes.agents)
        images = tuple(torch.zeros(*leading, *shape) for shape in shapes.images)
        vector, memory = (torch.zeros(*leading, size) for size in (shapes.vector, self.memory_size))
        self._learning = False  # whether the model is in training mode
        for part in model.eval().modules():
            if isinstance(part, nn.RNNBase):
                keep_float32(part)
        with torch.no_grad():
            trial = self._call(ModelInputs(vector, images, torch.ones(leading, dtype=torch.bool), memory))
        self.width, self.whole = trial.features.shape[-1], trial.outputs is not None
        wanted = {"features": self.width, "outputs": shapes.outputs * self.whole, "memory": self.memory_size}
        for name, size in wanted.items():
            found = None if getattr(trial, name) is None else list(getattr(trial, name).shape)
            if found != ([*leading, size] if size else None):
                raise InputError(
                    f"{type(model).__name__} returned {name} of shape {found} for 2 envs and {shapes.agents} agents, "
                    f"where [2, {shapes.agents}, {size}] belongs{' (see its memory_size)' * (name == 'memory')}."
                )

    def train(self, mode: bool = True) -> Self:
        """The model's own mode is set as it is called."""
        self.training = mode
        return self

    def forward(self, vector: Tensor, images: tuple[Tensor, ...], status: Tensor, memory: Tensor) -> ModelOutputs:
        """Outputs for rows [T, B, N, ...], with the memory that enters row T."""
        self._set_mode(learning=self.training and torch.is_grad_enabled())
        present = status != Status.ABSENT.value if self._sees_ended else has_future(status)
        inputs = (vector * present.unsqueeze(-1), images, present)
        if not self.memory_size:
            flat = map_arrays(lambda x: x.flatten(0, 1), inputs)
            result = self._call(ModelInputs(*flat, flat[0][..., :0]))
            return map_arrays(lambda x: x.unflatten(0, status.shape[:2]), result)._replace(memory=memory)
        results = []
        for t in range(len(status)):
            result = self._call(ModelInputs(*rows(inputs, t), memory))
            assert result.memory is not None
            memory = carry(memory, result.memory, status[t])
            results.append(result._replace(memory=None))
        return map_arrays(lambda *each: torch.stack(each), *results)._replace(memory=memory)

    def judge(
        self, method: str, predictions: Mapping[str, Tensor], labels: Mapping[str, Tensor], status: Tensor
    ) -> dict[str, tuple[Tensor, Tensor]]:
        """The model's `losses` or `metrics`, each with where it counts. This is the only place that labels reach."""
        loss_mask, labels = alive(status), {name: it for name, it in labels.items() if name != TAUGHT}
        for label in labels.values():
            loss_mask = loss_mask & ~label.isnan().any(-1)
        given = {name: label.nan_to_num() for name, label in labels.items()}
        values: Mapping[str, Tensor] = getattr(self.model, method, lambda *_: {})(predictions, given)
        for name, value in values.items():
            if value.shape != loss_mask.shape:
                raise InputError(
                    f"{type(self.model).__name__}.{method} gave {name!r} the shape {list(value.shape)}, but it should "
                    f"have one entry for each agent and step: {list(loss_mask.shape)}."
                )
        # A metric is NaN where it does not apply. A loss that is NaN must spoil the update, and so be noticed.
        return {
            name: (it.float(), loss_mask & ~it.isnan() if method == "metrics" else loss_mask)
            for name, it in values.items()
        }

    def _set_mode(self, learning: bool) -> None:
        """Dropout and BatchNorm are on wherever a gradient is taken, and off in acting and in targets."""
        if learning == self._learning:
            return
        self._learning = learning
        self.model.train(learning)
        for part in self.model.modules():
            if getattr(part, FROZEN, False):
                part.eval()
        for part in self.model.modules():
            if isinstance(part, nn.RNNBase):  # cuDNN passes no gradient through one that is in eval mode
                part.train(learning)

    def _call(self, inputs: ModelInputs) -> ModelOutputs:
        result = self.model(inputs)
        return result if isinstance(result, ModelOutputs) else ModelOutputs(result)
