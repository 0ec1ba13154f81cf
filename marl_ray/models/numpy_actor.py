"""The built-in actor's acting step in NumPy, for workers.

A worker that uses it never imports torch, which is most of a worker's memory and start-up, and a call costs a fraction
of torch's. `Actor` is the definition. This copy is used only for a policy on which `copying.py` finds the two equal, so
a layer that it lacks makes workers act through torch.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from marl_ray.config.model import Rnn
from marl_ray.data.spaces import assemble, parts, whole_ranges
from marl_ray.data.status import Status, alive, waits
from marl_ray.data.trajectory import VECTOR, Choice, GroupStep, Step
from marl_ray.models.constants import (
    FARTHEST,
    ILLEGAL,
    INPUT_LIMIT,
    LOG_SPREAD_BOUNDS,
    NORM_EPS,
    SOFT_LOG_SPREAD,
    SPREAD_GAIN,
    HeadName,
)

HALF_LOG_TAU = 0.5 * math.log(math.tau)


class Blueprint(NamedTuple):
    """An `Actor` as plain data."""

    arrays: dict[str, np.ndarray]  # every parameter and buffer, by its name in the actor
    action_space: spaces.Space
    head: HeadName
    rnn: Rnn
    layers: int
    turns: bool  # whether it is shown that it waits
    state_size: int
    last_action_size: int
    memory_size: int


class NumpyActor:
    def __init__(self, blueprint: Blueprint) -> None:
        self._blueprint = blueprint
        self.arrays = arrays = {name: array.copy() for name, array in blueprint.arrays.items()}
        self._table, self._exists, self._owner, self._option, self._starts, self._scaling = (
            arrays[f"head.actions.{name}"] for name in ("table", "exists", "owner", "option", "starts", "scaling")
        )
        self._reach = arrays["head.actions.reach"]
        self._choices, self._options, self._reals = len(self._starts), len(self._option), self._scaling.shape[1]
        self._discrete = isinstance(blueprint.action_space, spaces.Discrete)
        self._parts = [(part, len(whole_ranges(part)[0])) for _, part in parts(blueprint.action_space)]
        self._noise_from = blueprint.state_size + blueprint.last_action_size  # where it lies in the memory

    def blank_memory(self, envs: int) -> np.ndarray:
        return np.zeros((envs, len(self.arrays["codes"]), self._blueprint.memory_size), np.float32)

    def act(self, step: GroupStep, memory: np.ndarray, rng: np.random.Generator) -> Choice:
        """Sample an action for each agent of one row [B, N, ...]."""
        blueprint, noise = self._blueprint, memory[..., self._noise_from :]
        features, state = self.features(step, memory)
        outputs = self._dense("head.linear", features)
        if blueprint.head == "value":
            stored, log_probs = self._epsilon_greedy(outputs, step.masks, rng)
            actions = stored if self._discrete else self.arrays["head.combinations"][stored].astype(np.float32)
        elif blueprint.head == "deterministic":
            stored, noise = self._noisy(outputs, step.masks, noise, rng)
            actions, log_probs = stored, np.zeros(step.status.shape, np.float32)
        elif blueprint.head == "soft":
            actions = stored = self._squashed(outputs, step.masks, rng)
            log_probs = np.zeros(step.status.shape, np.float32)
        else:
            stored, log_probs = self._stochastic(outputs, step.masks, rng)
            actions = stored
        if blueprint.memory_size:
            advanced = [state, self._encode(actions)] if blueprint.last_action_size else [state]
            waiting = (step.status == Status.WAITING.value)[..., None]
            carried = np.where(waiting, memory[..., : self._noise_from], np.concatenate(advanced, -1))
            memory = np.concatenate([carried, noise], -1) * alive(step.status)[..., None]
        return Choice(self._to_env(actions), stored, log_probs, memory, {})

    def features(self, step: GroupStep, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the head sees, and the advanced recurrent state."""
        blueprint, arrays, x = self._blueprint, self.arrays, step.observations[VECTOR]
        if "normaliser.shift" in arrays:
            x = (x - arrays["normaliser.mean" if x.dtype == float else "normaliser.shift"]) / arrays["normaliser.scale"]
            x = np.minimum(np.maximum(x, -INPUT_LIMIT), INPUT_LIMIT)
        x = x.astype(np.float32, copy=False)
        inputs = [x]
        if blueprint.turns:
            inputs.append(waits(step.status)[..., None])
        if arrays["codes"].size:
            inputs.append(arrays["codes"][None].repeat(len(x), 0))
        if blueprint.last_action_size:
            inputs.append(memory[..., blueprint.state_size : self._noise_from])
        x = np.concatenate(inputs, -1) if len(inputs) > 1 else x
        for layer in range(blueprint.layers):
            x = self._dense(f"encoder.layers.{layer}", x)
            if (gain := arrays.get(f"encoder.norms.{layer}.gain")) is not None:
                x = _layer_norm(x, gain, arrays[f"encoder.norms.{layer}.shift"])
            np.maximum(x, 0, out=x)
        state = memory[..., : blueprint.state_size]
        if blueprint.rnn == "none":
            return x, state
        remembered, state = self._recur(x, state)
        return x + remembered, state

    def _dense(self, name: str, x: np.ndarray) -> np.ndarray:
        weight, bias = self.arrays[f"{name}.weight"], self.arrays[f"{name}.bias"]
        if len(weight) > 1:  # each agent has weights of its own
            return (x.swapaxes(0, 1) @ weight.swapaxes(1, 2)).swapaxes(0, 1) + bias.reshape(len(weight), -1)
        return _affine(x, weight[0], bias)

    def _recur(self, x: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One step of torch.nn.GRU or torch.nn.LSTM, with the gates in their order."""
        hidden = state[..., : x.shape[-1]]
        from_input, from_hidden = self._gates("ih", x), self._gates("hh", hidden)
        if self._blueprint.rnn == "lstm":
            admit, keep, candidate, emit = np.split(from_input + from_hidden, 4, -1)
            cell = _sigmoid(keep) * state[..., x.shape[-1] :] + _sigmoid(admit) * np.tanh(candidate)
            hidden = _sigmoid(emit) * np.tanh(cell)
            return hidden, np.concatenate([hidden, cell], -1)
        width = x.shape[-1]
        gates = _sigmoid(from_input[..., : 2 * width] + from_hidden[..., : 2 * width])
        reset, keep = gates[..., :width], gates[..., width:]
        candidate = np.tanh(from_input[..., 2 * width :] + reset * from_hidden[..., 2 * width :])
        hidden = (1 - keep) * candidate + keep * hidden
        return hidden, hidden

    def _gates(self, side: str, x: np.ndarray) -> np.ndarray:
        def of_cell(cell: int, own: np.ndarray) -> np.ndarray:
            return _affine(own, *(self.arrays[f"core.cells.{cell}.{it}_{side}_l0"] for it in ("weight", "bias")))

        if f"core.cells.1.bias_{side}_l0" not in self.arrays:
            return of_cell(0, x)
        return np.stack([of_cell(slot, x[:, slot]) for slot in range(x.shape[1])], 1)

    def _stochastic(
        self, outputs: np.ndarray, masks: np.ndarray | None, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        if self._discrete:
            return _softmax_draw(outputs if masks is None else np.where(masks, outputs, ILLEGAL), rng)
        chosen, log_probs = self._choose(outputs, masks, rng)
        log_std = (SPREAD_GAIN * self.arrays["head.spread"]).clip(*LOG_SPREAD_BOUNDS)
        z = rng.standard_normal((*outputs.shape[:-1], self._reals), np.float32)
        reals = outputs[..., self._options :] + np.exp(log_std) * z
        log_probs = log_probs + (-0.5 * z * z - log_std - HALF_LOG_TAU).sum(-1)
        return np.concatenate([chosen, reals], -1, dtype=np.float32), log_probs

    def _noisy(
        self, outputs: np.ndarray, masks: np.ndarray | None, noise: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        chosen, _ = self._choose(outputs, masks, rng)
        if self._discrete:
            return chosen[..., 0], noise
        scale, theta = self.arrays["head.noise_scale"], self.arrays["head.noise_theta"]
        shock = scale * np.sqrt(theta * (2 - theta)) * rng.standard_normal(noise.shape, np.float32)
        noise = (1 - theta) * noise + shock
        reals = (self._squash(outputs[..., self._options :]) + noise).clip(-self._reach[0], self._reach[1])
        return np.concatenate([chosen, reals], -1, dtype=np.float32), noise

    def _squashed(self, outputs: np.ndarray, masks: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
        chosen, _ = self._choose(outputs, masks, rng)
        if self._discrete:
            return chosen[..., 0]
        mean, log_std = np.split(outputs[..., self._options :], 2, -1)
        u = mean + np.exp((log_std + SOFT_LOG_SPREAD).clip(*LOG_SPREAD_BOUNDS)) * rng.standard_normal(
            mean.shape, np.float32
        )
        return np.concatenate([chosen, self._squash(u)], -1, dtype=np.float32)

    def _squash(self, u: np.ndarray) -> np.ndarray:
        reach = np.where(u < 0, *self._reach)
        return reach * np.tanh(u / reach)

    def _epsilon_greedy(
        self, values: np.ndarray, masks: np.ndarray | None, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        epsilon = self.arrays["head.epsilon"]
        if masks is None:
            masks = np.ones(values.shape, bool)
        elif not self._discrete:
            masks = masks[..., self.arrays["head.combinations"] + self._table[:, 0]].min(-1)
        assert masks is not None
        greedy, legal = np.where(masks, values, -np.inf).argmax(-1), _options_first(masks)
        probs = legal * (epsilon / np.maximum(legal.sum(0, np.float32), 1))
        probs += (np.arange(len(legal))[:, None, None] == greedy) * (1 - epsilon)
        return _draw(probs, rng)

    def _choose(
        self, outputs: np.ndarray, masks: np.ndarray | None, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """An option [B, N, choices] from each choice's softmax, and their joint log-probability."""
        if not self._choices:
            return outputs[..., :0], np.zeros(outputs.shape[:-1], np.float32)
        logits = outputs[..., : self._options]
        if masks is not None:
            logits = np.where(masks, logits, ILLEGAL)
        chosen, log_probs = _softmax_draw(np.where(self._exists, logits[..., self._table], 2 * ILLEGAL), rng)
        return chosen, log_probs.sum(-1)

    def _encode(self, actions: np.ndarray) -> np.ndarray:
        if self._discrete:
            return (actions[..., None] == self._option).astype(np.float32)
        return np.concatenate([actions[..., self._owner] == self._option, actions[..., self._choices :]], -1)

    def _to_env(self, actions: np.ndarray) -> Any:
        if self._discrete:
            return (actions + self._starts).astype(self._parts[0][0].dtype, copy=False)
        centre, radius = self._scaling[:2]
        whole = actions[..., : self._choices].astype(np.int64) + self._starts
        reals, arrays = actions[..., self._choices :], []
        if (self._reach > 1).any():
            beyond = np.abs(reals).clip(1, FARTHEST) - 1
            reals = reals.clip(-1, 1) * np.exp(beyond)
        reals = centre + radius * reals
        for part, choices in self._parts:
            shape = (*actions.shape[:-1], *part.shape)
            if choices:
                arrays.append(whole[..., :choices].reshape(shape).astype(part.dtype))
                whole = whole[..., choices:]
            else:
                arrays.append(reals[..., : part.low.size].reshape(shape).astype(part.dtype).clip(part.low, part.high))
                reals = reals[..., part.low.size :]
        return assemble(self._blueprint.action_space, iter(arrays))


class NumpyPolicy:
    """One actor per group, with the methods of `Policy` that a worker uses."""

    def __init__(self, blueprints: Sequence[Blueprint]) -> None:
        self.actors = [NumpyActor(blueprint) for blueprint in blueprints]
        self._arrays = {
            f"groups.{index}.{name}": array
            for index, actor in enumerate(self.actors)
            for name, array in actor.arrays.items()
        }

    def load_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        for name, array in weights.items():
            np.copyto(self._arrays[name], array)

    def blank_memory(self, envs: int) -> list[np.ndarray]:
        return [actor.blank_memory(envs) for actor in self.actors]

    def make_generator(self, seed: int) -> np.random.Generator:
        return np.random.default_rng(seed)

    def act(self, step: Step, memory: Sequence[np.ndarray], generator: np.random.Generator) -> list[Choice]:
        groups = zip(self.actors, step.groups, memory, strict=True)
        return [actor.act(row, own_memory, generator) for actor, row, own_memory in groups]


def _affine(x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    y = np.dot(x.reshape(-1, x.shape[-1]), weight.T)
    y += bias
    return y.reshape(*x.shape[:-1], -1)


def _layer_norm(x: np.ndarray, gain: np.ndarray, shift: np.ndarray) -> np.ndarray:
    width = x.shape[-1]
    x = x - np.einsum("...i->...", x)[..., None] / width
    x /= np.sqrt(np.einsum("...i,...i->...", x, x)[..., None] / width + NORM_EPS)
    return x * gain.reshape(-1, width) + shift.reshape(-1, width)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * x)  # it cannot overflow, as exp(-x) can


def _options_first(array: np.ndarray) -> np.ndarray:
    """Reductions over a short last axis are several times slower than over the first."""
    return np.ascontiguousarray(array.transpose(-1, *range(array.ndim - 1)))


def _softmax_draw(logits: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    logits = _options_first(logits)
    return _draw(np.exp(logits - np.maximum.reduce(logits)), rng)


def _draw(probs: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """An option in proportion to `probs` [options, ...], and its log-probability."""
    shape, probs = probs.shape[1:], probs.reshape(len(probs), -1)
    cumulative = np.add.accumulate(probs)
    total = cumulative[-1]
    # A point in (0, total] cannot fall on an option of zero width, so rounding never picks an illegal action.
    point = (1 - rng.random(len(total), np.float32)) * total
    chosen = np.add.reduce(cumulative < point)
    log_probs = np.log(probs[chosen, np.arange(len(total))] / total)
    return chosen.reshape(shape), log_probs.reshape(shape)
