"""A board's network that looks ahead before it moves, in copies of the game."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from marl_ray.config.players import POSITIONS
from marl_ray.config.schema import Config
from marl_ray.data.checkpoint import Checkpoint
from marl_ray.data.spec import AgentId, Spec
from marl_ray.data.status import Status
from marl_ray.data.trajectory import Step, blank_step, leaves
from marl_ray.envs.api import Foreign, Info, Observation
from marl_ray.envs.masking import MaskReader
from marl_ray.envs.positions import Position, position_in
from marl_ray.envs.seats import fill_seat
from marl_ray.models.policy import Policy, as_rows
from marl_ray.rollout.tree import Judged, search
from marl_ray.support.errors import InputError

MOMENTS = "estimator.value_normaliser."  # of the players' returns, among a learner's arrays


def judges_positions(checkpoint: Checkpoint) -> bool:
    """Whether its network guesses the result of a game for two, from a position alone."""
    spec, config = checkpoint.spec, Config.parse(checkpoint.config)
    models = [config.models.of(group.name) for group in spec.groups]
    boards = all(it.board_blocks and it.grid_channels and not (it.last_action or it.custom) for it in models)
    game = spec.turn_based and len(spec.agents) == 2 and all(group.discrete and group.grids for group in spec.groups)
    learned = np.shape(checkpoint.snapshot.learner.get(f"{MOMENTS}scale", ())) == (2,)
    return game and boards and learned and checkpoint.self_played and config.memory == "none"


class Lookahead:
    def __init__(self, checkpoint: Checkpoint, policy: Policy, positions: int = POSITIONS) -> None:
        self._spec, self._policy, self._positions = checkpoint.spec, policy, positions
        self._shift, self._scale = (checkpoint.snapshot.learner[MOMENTS + it] for it in ("shift", "scale"))
        self._gamma, self._views = checkpoint.config["algorithm"]["gamma"], Views(checkpoint.spec)

    def act(self, env: Foreign, agent: AgentId, seen: tuple[Observation, Info], rng: np.random.Generator | None) -> int:
        """The best move for an agent that has `seen` this of `env`, or with `rng` a sample."""
        if (root := position_in(env)) is None:
            raise InputError(
                "to look ahead, env must be a PettingZoo AEC env, or the state of an OpenSpiel game with no chance "
                f"and nothing hidden. It is a {type(env).__name__}."
            )
        if not self._views.shows(root, agent, seen):
            raise InputError(f"the env that was given does not show this observation to {agent!r}, as the one to move.")
        logits = search(root, self._judge, self._play, self._positions, self._gamma)
        if not self._views.shows(position_in(env) or root, agent, seen):
            raise InputError("moves in a copy of the env changed the game itself, so the policy cannot look ahead.")
        return self._action(root, int((logits + (rng.gumbel(size=len(logits)) if rng else 0)).argmax()))

    def as_controller(self, rng: np.random.Generator | None) -> type:
        lookahead = self

        class LookingAhead:
            def __init__(self, env: Foreign) -> None:
                self._env = env

            def act(self, observations: dict, infos: dict) -> dict:
                return {it: lookahead.act(self._env, it, (observations[it], infos[it]), rng) for it in observations}

        return LookingAhead

    def _action(self, position: Position, move: int) -> int:
        space: Any = self._spec.groups[self._views.place(position)[0]].action_space
        return int(space.start) + move

    def _play(self, position: Position, move: int) -> Position:
        return position.after(self._action(position, move))

    @torch.inference_mode()
    def _judge(self, positions: Sequence[Position]) -> Judged:
        """The network guesses for the one who moves. What that is above the usual return, the other is below."""
        spec, count, row = self._spec, len(positions), self._views.row(positions)
        runs = self._policy.consider(as_rows(row), list(map(torch.from_numpy, self._policy.blank_memory(count))))
        moves = max(group.choices[0] for group in spec.groups)
        rewards = np.array([[it.rewards.get(agent, 0) for agent in spec.agents] for it in positions], float)
        movers, guesses = np.zeros(count, int), np.zeros((count, 2))
        legal, log_probs = np.zeros((count, moves), bool), np.zeros((count, moves))
        for step, run, where in zip(row.groups, runs, spec.slices, strict=True):
            assert run.percept is not None
            at, slots = np.nonzero(step.status == Status.ACTIVE.value)
            own = run.distribution.log_probabilities()[0].numpy()[at, slots]
            movers[at], log_probs[at, : own.shape[1]] = where.start + slots, own
            legal[at, : own.shape[1]] = True if step.masks is None else step.masks[at, slots]
            signs = np.where(movers[at, None] == np.arange(2), 1, -1)
            guesses[at] = self._shift / self._scale + signs * run.percept[0, ..., :1].numpy()[at, slots]
        return Judged(movers, rewards / self._scale, guesses, legal, log_probs)


class Views:
    """Positions as a policy is shown them."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self._masks = spec, list(map(MaskReader, spec.groups))

    def place(self, position: Position) -> tuple[int, int]:
        assert position.mover is not None
        return self._spec.places[position.mover]

    def row(self, positions: Sequence[Position], seen: tuple[Observation, Info] | None = None) -> Step:
        """With `seen` in place of what they show. All wait in one that ends the game."""
        row = blank_step(self._spec, len(positions))
        for step in row.groups:
            step.status[:] = Status.WAITING.value
        for at, position in enumerate(positions):
            if position.mover is not None:
                index, slot = self.place(position)
                shown = seen or position.shown()
                fill_seat(self._spec.groups[index], self._masks[index], row.groups[index], (at, slot), *shown)
        return row

    def shows(self, position: Position, agent: AgentId, seen: tuple[Observation, Info]) -> bool:
        if position.mover != agent:
            return False
        ours, theirs = (
            leaves(tuple(it.observations for it in self.row([position], own).groups)) for own in (None, seen)
        )
        return all(map(np.array_equal, ours, theirs))
