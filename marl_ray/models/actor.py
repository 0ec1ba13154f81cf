"""The acting network of one group."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from marl_ray.config.model import ModelSettings, Rnn
from marl_ray.data.spaces import with_bounds
from marl_ray.data.spec import Group, Spec
from marl_ray.data.status import alive, has_future, waits
from marl_ray.data.trajectory import VECTOR, Choice, Decisions, GroupStep, Layout
from marl_ray.envs.switches import with_switches
from marl_ray.models.attention import MESSAGE_SIZE, Messenger
from marl_ray.models.boards import Board
from marl_ray.models.custom import ModelShapes, UserModel
from marl_ray.models.heads import Head
from marl_ray.models.layers import Mlp, agent_codes
from marl_ray.models.memory import Recurrent, carry
from marl_ray.models.normaliser import InputNormaliser
from marl_ray.models.sets import SetNormaliser, SetsEncoder, set_width
from marl_ray.models.vision import Cnn, GridCnn, Pixels
from marl_ray.support.errors import InputError

MakeModel = Callable[..., nn.Module]


class Perceived(NamedTuple):
    """What an actor makes of each row, before it remembers."""

    percept: Tensor | None
    features: Tensor
    outputs: Tensor | None  # those of a user's model that is the whole policy
    predictions: Mapping[str, Tensor] | None
    logits: Tensor | None = None  # a board's, to add to the head's


class Inputs(NamedTuple):
    """Until `Policy.converse` adds to it, nothing here is learned by gradient, so it serves a whole update."""

    vector: Tensor  # [T, B, N, input_size] the normalised observation, then any turn flag, id and last action
    images: tuple[Tensor, ...]  # as they were stored
    sets: dict[str, Tensor]  # normalised
    perceived: Perceived | None = None  # with what its team-mates said
    board: Tensor | None = None  # [T, B, N, planes, height, width]


class Unrolled(NamedTuple):
    distribution: Any  # over [T, B, N], of the kind that the head makes
    percept: Tensor | None  # [T, B, N, percept_size] what was made of images, sets, grids and messages, or a user's
    features: Tensor  # [T, B, N, width] what the head saw
    memory: Tensor  # [B, N, ...] the recurrent state entering row T
    predictions: Mapping[str, Tensor]  # a user's model's


class Decided(NamedTuple):
    """One group's decisions in one row."""

    actions: Tensor  # [B, N, ...] as stored
    log_probs: Tensor
    memory: Tensor  # entering the next row
    run: Unrolled


class Actor(nn.Module):
    """Its memory is a user's model's, the recurrent state, the last action, and lastly the exploration noise."""

    codes: Tensor
    epsilon: float | None = None  # see `Policy.play_with`

    def __init__(
        self, group: Group, spec: Spec, model: ModelSettings, rnn: Rnn, head: type[Head], custom: MakeModel | None
    ) -> None:
        super().__init__()
        self.agents, self.observation_size, self.frozen = len(group.agents), group.observation_size, False
        self.copies = 1 if model.share_weights else self.agents
        wants_id = model.shows_id(group.interchangeable)
        codes = agent_codes(self.agents)
        self.register_buffer("codes", codes if wants_id and self.copies < self.agents else codes[:, :0], False)
        self._turns = turns = spec.turn_based
        self._action_size = group.action_size * bool(model.last_action)
        self.input_size = group.observation_size + turns + self.codes.shape[1] + self._action_size
        normalise = model.normalise_observations and group.observation_size
        self.normaliser = InputNormaliser(group.observation_size, spec.doubles) if normalise else None
        self.pixels = nn.ModuleDict(
            {name: Pixels(space, model.bounds_of(group.name, name)) for name, space in group.images.items()}
        )
        images = tuple(Pixels(space).shape for space in group.images.values())
        self.cnns = nn.ModuleList(
            Cnn(shape, model.cnn_channels, model.cnn_features, self.copies) for shape in images if custom is None
        )
        grids = group.grids if custom is None and model.grid_channels else {}
        self.board = None
        if grids and model.board_blocks:
            if self.copies > 1:
                raise InputError("model.board_blocks is for agents that share weights. Set it to 0.")
            (first, *others), moves = grids.items(), head.count_outputs(group) * group.discrete
            self.board = Board(*first, self.input_size, model.grid_channels, model.board_blocks, moves)
            grids = dict(others)
        self.grids = nn.ModuleList(GridCnn(*it, model.grid_channels, self.copies) for it in grids.items())
        self.set_normaliser = SetNormaliser(group.sets, model.normalise_observations)
        self.sets = SetsEncoder(group.sets, self.input_size, set_width(model.hidden[0]), self.copies)
        self.custom, self.percept_size = None, len(self.cnns) * model.cnn_features + self.sets.size
        self.percept_size += 2 * model.grid_channels * len(self.grids) + (self.board.size if self.board else 0)
        if custom is None:
            self.encoder = Mlp(self.input_size + self.percept_size, model.hidden, self.copies, model.layer_norm)
            self.width = model.hidden[-1]
        else:
            vector = self.input_size + self.sets.size
            shapes = ModelShapes(group.name, self.agents, vector, images, head.count_outputs(group))
            self.custom = UserModel(
                custom(shapes, **with_switches(model.kwargs, custom)), shapes, bool(model.hear_ended)
            )
            self.width = self.percept_size = self.custom.width
        self.voice = None
        if model.communication == "attention":
            if self.custom and (self.custom.whole or self.custom.memory_size):
                raise InputError(
                    f"messages are made from a model's features, but {model.custom} has outputs or a memory of its "
                    "own. Return features alone, and use --rnn for memory."
                )
            self.voice = Messenger(self.width, self.copies)
            self.percept_size += MESSAGE_SIZE
        whole = self.custom is not None and self.custom.whole
        if whole and rnn != "none":
            raise InputError(f"{model.custom} is a whole policy, so it keeps its own memory. Leave out --rnn {rnn}.")
        self.core = None if rnn == "none" else Recurrent(rnn, self.width, self.copies)
        if model.action_bounds:
            group = replace(group, action_space=with_bounds(group.action_space, *model.action_bounds))
        self.head = head(group, None if whole else self.width, self.copies, model.stretch_actions)
        self._custom_size = self.custom.memory_size if self.custom else 0
        self.state_size = self._custom_size + (self.core.memory_size if self.core else 0)
        self.layout = Layout(self.head.action_shape, self.state_size + self._action_size)
        self.memory_size = self.layout.memory_size + self.head.noise_size

    def observe(self, step: GroupStep) -> None:
        """Update the normaliser. The zeros of absent agents are no observations, and stay out of it."""
        if self.normaliser is not None and not self.frozen:
            self.normaliser.update(step.observations[VECTOR], has_future(step.status).unsqueeze(-1))
        if self.sets and not self.frozen:
            self.set_normaliser.observe(step.observations, has_future(step.status))

    def inputs(self, step: GroupStep, decisions: Decisions) -> Inputs:
        """For all T+1 rows."""
        x = step.observations[VECTOR]
        parts = [x.float() if self.normaliser is None else self.normaliser.bounded(x)]
        if self._turns:
            parts.append(waits(step.status).unsqueeze(-1).float())
        if self.codes.shape[1]:
            parts.append(self.codes.expand(*x.shape[:-1], -1))
        if self._action_size:
            last = [decisions.memory[0, ..., self.state_size : self.layout.memory_size]]
            for actions, status in zip(decisions.actions, step.status, strict=False):
                last.append(carry(last[-1], self.encode(actions), status))
            parts.append(torch.stack(last))
        images = tuple(step.observations[name] for name in self.pixels)
        sets = self.set_normaliser(step.observations) if self.sets else {}
        sizes = self.normaliser.shift.abs() + self.normaliser.scale if self.board and self.normaliser else None
        board = self.board.planes(x, sizes) if self.board else None
        return Inputs(torch.cat(parts, -1) if len(parts) > 1 else parts[0], images, sets, board=board)

    def perceive(self, inputs: Inputs, status: Tensor, memory: Tensor) -> tuple[Perceived, Tensor]:
        """Takes and returns the memory of a user's model."""
        pictures = list(zip(inputs.images, self.pixels.values(), strict=True))
        seen = self.sets.read(inputs.vector, inputs.sets)
        if self.custom is not None:
            vector = torch.cat([inputs.vector, *seen], -1) if seen else inputs.vector
            images = tuple(pixels(stored) for stored, pixels in pictures)
            features, outputs, memory_after, predictions = self.custom(vector, images, status, memory)
            return Perceived(features, features, outputs, predictions), memory_after
        seen += [grid(inputs.vector) for grid in self.grids]
        seen, logits = [cnn(*it) for cnn, it in zip(self.cnns, pictures, strict=True)] + seen, None
        if self.board:
            read, logits = self.board(inputs.board, inputs.vector, has_future(status) & ~waits(status))
            seen.insert(0, read)
        if seen:
            percept = torch.cat(seen, -1)
            logits = logits if logits is not None and logits.shape[-1] else None
            return Perceived(percept, self.encoder(inputs.vector, percept), None, None, logits), memory
        return Perceived(None, self.encoder(inputs.vector), None, None), memory

    def unroll(self, inputs: Inputs, masks: Tensor | None, status: Tensor, memory: Tensor) -> Unrolled:
        """Run over rows [T, B, N, ...] from the memory that entered the first."""
        own, core_memory = memory[..., : self._custom_size], memory[..., self._custom_size : self.state_size]
        if (perceived := inputs.perceived) is None:
            assert self.voice is None, "an actor that hears messages runs through its Policy"
            perceived, own = self.perceive(inputs, status, own)
        percept, features, outputs, predictions, logits = perceived
        if self.core is not None:
            remembered, core_memory = self.core(features, status, core_memory)
            features = features + remembered
        memory = torch.cat([own, core_memory], -1) if self._custom_size else core_memory
        distribution = self.head(features if outputs is None else outputs, masks, logits)
        return Unrolled(distribution, percept, features, memory, predictions or {})

    def encode(self, actions: Tensor) -> Tensor:
        """Stored actions as a network's input [..., action_size]."""
        return self.head.actions.encode(self.head.unpack(actions))

    def row_inputs(self, row: GroupStep, memory: Tensor) -> Inputs:
        """For one row [1, B, N, ...]."""
        return self.inputs(row, Decisions(actions=(), log_probs=(), memory=memory[None]))

    def remember(self, run: Unrolled, memory: Tensor, actions: Tensor, status: Tensor) -> Tensor:
        """The memory after that row, in which it took `actions` [B, N, ...], less any noise."""
        if not self._action_size:
            return run.memory
        last = carry(memory[..., self.state_size : self.layout.memory_size], self.encode(actions), status)
        return torch.cat([run.memory, last], -1)

    def decide(
        self, run: Unrolled, row: GroupStep, memory: Tensor, generator: torch.Generator | None, sample: bool
    ) -> Decided:
        """From its run over one row [1, B, N, ...]."""
        noise, status = memory[None, ..., self.layout.memory_size :], row.status[0]
        if sample and not self.epsilon:
            actions, log_probs, noise = self.head.draw(run.distribution, noise, generator)
        else:
            actions = self.head.greedy(run.distribution, row.masks, self.epsilon if sample else None, generator)
            log_probs = torch.zeros_like(row.status, dtype=torch.float32)
        after = self.remember(run, memory, actions[0], status)
        if noise.shape[-1]:
            after = torch.cat([after, noise[0] * alive(status).unsqueeze(-1)], -1)
        return Decided(actions[0], log_probs[0], after, run)

    def as_choice(self, decided: Decided) -> Choice:
        actions, log_probs, after, run = decided
        env_actions = self.head.actions.to_env(self.head.unpack(actions))
        return Choice(env_actions, actions.numpy(), log_probs.numpy(), after.numpy(), run.predictions)
