"""OpenSpiel's games: `--env spiel:leduc_poker`. Simultaneous moves are made in turns, unseen by the others."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyspiel
from gymnasium import spaces

from marl_ray.data.spec import AgentId, Spec
from marl_ray.data.status import Array, Status
from marl_ray.data.trajectory import VECTOR, Step
from marl_ray.envs.base import BatchedEnv
from marl_ray.envs.grouping import group_agents
from marl_ray.envs.observations import MASK
from marl_ray.support.errors import InputError, suggest
from marl_ray.support.values import Values

Kind = pyspiel.GameType


def load_game(name: str, options: Values) -> Any:
    """`name` may have parameters, as in `go(board_size=9)`. Those in `options` lie over them."""
    known = {it.short_name: it for it in pyspiel.registered_games()}
    if (plain := name.partition("(")[0].strip().lower()) not in known:
        raise InputError(f"OpenSpiel has no game {plain!r}. {suggest(plain, known)}")
    given = pyspiel.game_parameters_from_string(name) | options
    given.pop("name")
    for key in given.keys() - (takes := known[plain].parameter_specification).keys():
        raise InputError(f"{plain} has no parameter {key!r}. {suggest(key, takes) if takes else ''}".strip())
    game = pyspiel.load_game(plain, given)
    kind = game.get_type()
    if kind.dynamics == Kind.Dynamics.MEAN_FIELD:
        raise InputError(f"{plain} is a mean-field game, which has no seats to play.")
    try:
        view_of(game)
    except pyspiel.SpielError:
        raise InputError(f"{plain} gives its players no observation as numbers, so a network cannot play it.") from None
    return pyspiel.convert_to_turn_based(game) if kind.dynamics == Kind.Dynamics.SIMULTANEOUS else game


def _hides_nothing(game: pyspiel.Game) -> bool:
    """A simultaneous game that is played in turns hides the first mover's choice, and says so."""
    return game.get_type().information == Kind.Information.PERFECT_INFORMATION


def view_of(game: pyspiel.Game) -> tuple[Any, tuple[int, ...]]:
    """What a player is shown, as a function of a state and a player, and its shape.

    Where something is hidden, that is all that it has seen so far, if the game offers it.
    """
    kind, hidden = game.get_type(), not _hides_nothing(game)
    if kind.provides_information_state_tensor and (hidden or not kind.provides_observation_tensor):
        return pyspiel.State.information_state_tensor, tuple(game.information_state_tensor_shape())
    return pyspiel.State.observation_tensor, tuple(game.observation_tensor_shape())


class Table:
    """One copy, as a controller that takes `env` gets it: OpenSpiel's `game`, and a copy of its `state` now."""

    def __init__(self, game: pyspiel.Game, states: list[pyspiel.State], copy: int) -> None:
        self.game, self._states, self._copy = game, states, copy

    @property
    def state(self) -> pyspiel.State:
        return self._states[self._copy].clone()


class SpielPosition:
    def __init__(self, state: pyspiel.State, view: Any, shape: tuple[int, ...], paid: Sequence[float]) -> None:
        self._state, self._view, self._shape, self._paid = state, view, shape, state.returns()
        self.mover: AgentId | None = None if state.is_terminal() else f"player_{state.current_player()}"
        self.rewards: Mapping[AgentId, float] = {f"player_{at}": it - paid[at] for at, it in enumerate(self._paid)}

    def shown(self) -> tuple[np.ndarray, dict]:
        seen = np.array(self._view(self._state, self._state.current_player()), np.float32).reshape(self._shape)
        return seen, {MASK: np.array(self._state.legal_actions_mask(), bool)}

    def after(self, action: int) -> Self:
        return type(self)(self._state.child(action), self._view, self._shape, self._paid)


def spiel_position(state: pyspiel.State) -> SpielPosition | None:
    """None if anything is hidden or left to chance."""
    game = state.get_game()
    plain = _hides_nothing(game) and game.get_type().chance_mode == Kind.ChanceMode.DETERMINISTIC
    return SpielPosition(state, *view_of(game), state.returns()) if plain else None


class Spiel(BatchedEnv):
    def __init__(self, count: int, scenario: str, **options: object) -> None:
        self._game = game = load_game(scenario, options)
        self._view, shape = view_of(game)
        # Some games deal from a generator of their own, and not at chance nodes.
        given, takes = pyspiel.game_parameters_from_string(scenario) | options, game.get_parameters()
        own_seed = "rng_seed" in takes.get("game", takes) and "rng_seed" not in given
        self._seeded = (lambda seed: load_game(scenario, options | {"rng_seed": seed})) if own_seed else None
        agents = tuple(f"player_{index}" for index in range(game.num_players()))
        seen = spaces.Box(-np.inf, np.inf, shape)
        acted: spaces.Space = spaces.Discrete(game.num_distinct_actions())
        teams = (agents,) * (game.get_type().utility == Kind.Utility.IDENTICAL and len(agents) > 1)
        groups = group_agents([(it, seen, acted) for it in agents], masks=True)
        self.spec = Spec(groups, teams=teams, turn_based=True, perfect_information=_hides_nothing(game))
        self._array = next(iter(self.spec.groups[0].images), VECTOR)
        self._states: list[Any] = [None] * count
        self._paid = np.zeros((count, len(agents)))  # so far in each episode
        self._tables = [Table(game, self._states, copy) for copy in range(count)]

    def as_made(self, copy: int) -> Table:
        return self._tables[copy]

    def reset(self, seeds: Sequence[int], out: Step) -> None:
        self._rngs = [np.random.default_rng(seed) for seed in seeds]
        self._playing = np.arange(len(seeds))
        self.step([np.zeros(self._paid.shape, int)], np.ones(len(seeds), bool), out)

    def rest(self, copies: np.ndarray) -> None:
        self._playing = np.flatnonzero(~copies)

    def step(self, actions: Sequence[Array], restart: np.ndarray, out: Step) -> None:
        (step,), players = out.groups, range(self._paid.shape[1])
        assert step.masks is not None
        seen, returns, playing = [], [], self._playing
        step.status[playing] = Status.WAITING
        given = (it.tolist() for it in (playing, actions[0][playing], restart[playing]))
        for copy, chosen, restarting in zip(*given, strict=True):
            state = self._states[copy] = self._start(copy) if restarting else self._moved(copy, chosen)
            seen.append([self._view(state, player) for player in players])
            returns.append([0.0] * len(players) if restarting else state.returns())
            if state.is_terminal():
                step.status[copy] = out.status[copy] = Status.TERMINATED.value
            else:
                player = state.current_player()
                step.status[copy, player] = Status.ACTIVE.value
                step.masks[copy, player] = state.legal_actions_mask()
        observations = step.observations[self._array]
        observations[playing] = np.array(seen, np.float32).reshape(len(playing), *observations.shape[1:])
        self._paid[restart], paid = 0, np.reshape(returns, (len(playing), len(players)))
        step.rewards[playing], self._paid[playing] = paid - self._paid[playing], paid

    def describe(self, copy: int, agent: AgentId) -> tuple[str, dict[int, str]]:
        state, player, kind = self._states[copy], self.spec.agents.index(agent), self._game.get_type()
        if _hides_nothing(self._game) or state.is_terminal():
            text = str(state)
        elif kind.provides_information_state_string:
            text = state.information_state_string(player)
        else:
            text = state.observation_string(player)
        return text, {action: state.action_to_string(player, action) for action in state.legal_actions(player)}

    def _start(self, copy: int) -> Any:
        while (state := self._past_chance(copy, self._new_state(copy))).is_terminal():
            pass  # a deal that ends the game leaves nothing to decide
        return state

    def _new_state(self, copy: int) -> Any:
        game = self._seeded(int(self._rngs[copy].integers(2**31))) if self._seeded else self._game
        return game.new_initial_state()

    def _moved(self, copy: int, chosen: Sequence[int]) -> Any:
        state = self._states[copy]
        state.apply_action(chosen[state.current_player()])
        return self._past_chance(copy, state)

    def _past_chance(self, copy: int, state: pyspiel.State) -> Any:
        while state.is_chance_node():
            state.apply_action(pyspiel.sample_action(state.chance_outcomes(), self._rngs[copy].random())[0])
        return state
