"""PettingZoo parallel envs, and the shims that give other envs that API, behind the batched interface."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from gymnasium import spaces

from marl_ray.data.episodes import OUTCOME
from marl_ray.data.seeds import Stream, draw_seeds, episode_seeds, seed_globals
from marl_ray.data.sets import DEFAULT_MAX_ENTITIES, Sets
from marl_ray.data.spaces import is_set, parts
from marl_ray.data.spec import AgentId, Spec
from marl_ray.data.status import TRUNCATED_WAITING, Array, Status
from marl_ray.data.trajectory import GroupStep, Step
from marl_ray.envs.adapters.black_death import watch_black_death
from marl_ray.envs.adapters.masks import find_masks
from marl_ray.envs.adapters.shim import NOTES, Shim, declared_horizon, has_state, layers
from marl_ray.envs.adapters.slotted import Slotted
from marl_ray.envs.adapters.turns import TurnsShim
from marl_ray.envs.api import Observation, ParallelApi
from marl_ray.envs.base import BatchedEnv
from marl_ray.envs.grouping import check_teams, group_agents, particle_teams
from marl_ray.envs.masking import MaskReader
from marl_ray.envs.observations import (
    MASK,
    flatten,
    lossy_cast,
    observed_space,
    pick_action,
    read_observation,
    read_parts,
    split_mask,
)
from marl_ray.support import heartbeat
from marl_ray.support.errors import EnvBreachError, InputError
from marl_ray.support.limits import MAX_OBSERVATION_SIZE, check_agents
from marl_ray.support.values import Section

CHECKED_CASTS = 200  # the first observations
FRESH_IDS = "If agents come with fresh ids, set max_agents."
WAITING = Status.WAITING.value
ACTIVE, TRUNCATED, TERMINATED = Status.ACTIVE.value, Status.TRUNCATED.value, Status.TERMINATED.value


def _is_particles(env: ParallelApi) -> bool:
    return type(getattr(env, "unwrapped", env)).__module__.startswith("mpe2.")


def _state_space(env: ParallelApi) -> spaces.Space | None:
    """None where the observations serve as the state. mpe2's is just that, and asking for it computes them again."""
    try:
        state = env.state() if has_state(env) and not _is_particles(env) else None
    except NotImplementedError:
        return None
    if state is None:
        return None
    space = getattr(env, "state_space", None)
    if not isinstance(space, spaces.Space) or isinstance(space, spaces.Box):
        space = _space_of(state)
    return space if _numbers(space) <= MAX_OBSERVATION_SIZE else None


def _numbers(space: spaces.Space) -> int:
    """Those outside its sets."""
    return sum(int(spaces.flatdim(part)) for _, part in parts(space) if not is_set(part))


def _space_of(state: Observation) -> spaces.Space:
    if isinstance(state, Mapping):
        return spaces.Dict({key: _space_of(part) for key, part in state.items()})
    if isinstance(state, tuple | list) and not all(map(np.isscalar, state)):
        return spaces.Tuple(map(_space_of, state))
    return spaces.Box(-np.inf, np.inf, np.shape(state))


def _spec(env: ParallelApi, state_space: spaces.Space | None, max_entities: int) -> Spec:
    if not len(getattr(env, "possible_agents", ())):
        raise InputError(f"the env has no possible_agents. List there every agent that can appear. {FRESH_IDS}")
    check_agents(len(env.possible_agents))
    agents = [int(agent) if isinstance(agent, Integral) else agent for agent in env.possible_agents]
    if not all(isinstance(agent, str | int) for agent in agents):
        raise InputError(f"agent ids must be strings or integers, but the env has {agents[:3]}.")
    described = ((agent, observed_space(env.observation_space(agent)), env.action_space(agent)) for agent in agents)
    groups = tuple(replace(group, max_entities=max_entities) for group in group_agents(described, masks=True))
    if _is_particles(env):
        teams = particle_teams(agents)
    else:
        teams = check_teams(getattr(env, "metadata", {}).get("teams", ()), agents)
    state_size = None if state_space is None else _numbers(state_space)
    turn_based = getattr(env, "turn_based", False)
    return Spec(
        groups,
        state_size,
        teams,
        horizon=declared_horizon(env),
        turn_based=turn_based,
        state_sets=Sets() if state_space is None else Sets.of(state_space, max_entities),
        fresh_ids=isinstance(env, Slotted),
        notes=tuple(getattr(env, "metadata", {}).get(NOTES, ())),
    )


class ParallelAdapter(BatchedEnv):
    costs: tuple[str, ...] = ()  # metrics that must be numbers, and may also stand in an info by themselves

    def __init__(
        self,
        envs: Sequence[ParallelApi],
        max_entities: int = DEFAULT_MAX_ENTITIES,
        made: Sequence[object] = (),
        as_deployed: bool = False,
    ) -> None:
        """`made` are the envs before they were wrapped. See `EnvRecipe` for the last argument."""
        self._made, self._as_deployed = made or envs, as_deployed
        self._true_ends = list(map(watch_black_death, envs))
        self._envs, self.closing = envs, ExitStack()  # its maker puts there what `close` must do
        self._masks = [None if isinstance(env, Slotted) else find_masks(env) for env in envs]
        self.notices: list[str] = []
        self._unchecked = CHECKED_CASTS
        envs[0].reset(seed=0)  # many envs have no state before their first reset
        self._state_space = _state_space(envs[0])
        self.spec = _spec(envs[0], self._state_space, max_entities)
        self._slots, self._readers = self.spec.places, list(map(MaskReader, self.spec.groups))
        self._infos: list[dict] = [{} for _ in envs]
        self._ages = [0] * len(envs)
        self.living: list[dict[AgentId, Observation]] = [{} for _ in envs]  # each one's latest observation, as it came
        self._acting: list[list[AgentId]] = [[] for _ in envs]
        self._metrics: dict[str, np.ndarray] = {}

    def reset(self, seeds: Sequence[int], out: Step) -> None:
        self._seeds, self._resting = list(map(episode_seeds, seeds)), [False] * len(seeds)
        for copy, seed in enumerate(seeds):
            # An env may play a scripted agent by sampling one of its spaces, which have generators of their own.
            for agent, own in zip(self._slots, draw_seeds(seed, Stream.SPACES, count=len(self._slots)), strict=True):
                self._envs[copy].action_space(agent).seed(own)
            seed_globals(seed)
            self._restart(copy, out)

    def rest(self, copies: np.ndarray) -> None:
        self._resting = copies.tolist()

    def as_made(self, copy: int) -> object:
        return self._made[copy]

    def as_reported(self, copy: int) -> tuple[dict, dict]:
        acting, infos = self._acting[copy], self._infos[copy]
        return {it: self.living[copy][it] for it in acting}, {it: infos.get(it) or {} for it in acting}

    def as_observed(self, copy: int) -> Mapping[AgentId, Observation]:
        return self.living[copy]

    def own_ids(self, copy: int) -> Mapping[AgentId, AgentId]:
        return env.own_ids if isinstance(env := self._envs[copy], Slotted) else {}

    def step(self, actions: Sequence[Array], restart: np.ndarray, out: Step) -> None:
        chosen = [
            array.tolist() if group.discrete else array for group, array in zip(self.spec.groups, actions, strict=True)
        ]
        self._metrics = {}
        for copy, env in enumerate(self._envs):
            if self._resting[copy]:
                continue
            if restart[copy]:
                self._restart(copy, out)
                continue
            joint = {}
            for agent in self._acting[copy]:
                index, slot = self._slots[agent]
                own = chosen[index]
                joint[agent] = own[copy][slot] if isinstance(own, list) else pick_action(own, copy, slot)
            self._ages[copy] += 1
            observations, rewards, terminated, *rest = self._dicts(copy, "step", env.step(joint), 5)
            if (end := self._true_ends[copy]) and end.cut_short:
                terminated = {}
            self._record(copy, out, observations, rewards, terminated, *rest)

    @property
    def divides_reward(self) -> bool:  # type: ignore[override]
        return any(isinstance(layer, Shim) and layer.divides_reward for layer in layers(self._envs[0]))

    def metrics(self) -> Mapping[str, np.ndarray]:
        return self._metrics

    def render(self, copy: int) -> np.ndarray | None:
        picture = self._envs[copy].render()
        return picture if isinstance(picture, np.ndarray) else None

    def close(self) -> None:
        self.closing.close()

    def _restart(self, copy: int, out: Step) -> None:
        self._ages[copy], self.living[copy] = 0, {}
        observations, infos = self._dicts(copy, "reset", self._envs[copy].reset(seed=next(self._seeds[copy])), 2)
        self._record(copy, out, observations, {}, {}, {}, infos)
        if not self.living[copy]:
            raise self._breach(copy, "env.agents is empty after reset()")

    def _dicts(self, copy: int, method: str, result: object, count: int) -> Sequence[dict]:
        if not isinstance(result, tuple | list) or len(result) != count or not hasattr(result[0], "keys"):
            raise self._breach(copy, f"{method}() did not return the {count} dicts of PettingZoo's parallel API")
        return result

    def _record(
        self, copy: int, out: Step, observations: dict, rewards: dict, terminated: dict, truncated: dict, infos: dict
    ) -> None:
        heartbeat.beat()
        env, before = self._envs[copy], self.living[copy]
        listed = set(env.agents)
        if unknown := listed - self._slots.keys():
            raise self._breach(copy, f"{unknown.pop()!r} is in env.agents but not in possible_agents", FRESH_IDS)
        living, acting, cut_short, waiting = {}, [], False, getattr(env, "waiting", ())
        offered: Mapping[AgentId, Any] = {}
        if ask_masks := self._masks[copy]:
            due = [it for it in env.agents if it not in waiting and not terminated.get(it) and not truncated.get(it)]
            offered = ask_masks(due) if due else {}
        # By slot, never by env.agents: that list has already lost the agents that this step finished.
        for agent, (index, slot) in self._slots.items():
            step = out.groups[index]
            try:
                step.rewards[copy, slot] = rewards.get(agent, 0.0)
            except (TypeError, ValueError):
                step.rewards[copy, slot] = self._single_number(copy, agent, rewards[agent])
            if agent in listed and not terminated.get(agent) and not truncated.get(agent):
                status = WAITING if agent in waiting else ACTIVE
                if agent not in observations and status == ACTIVE:
                    raise self._breach(copy, f"{agent!r} is in env.agents but has no observation")
                if agent not in observations and agent not in before:
                    continue  # it waits for its first turn
            elif agent not in before:
                if not (self._as_deployed and agent in observations and not isinstance(env, TurnsShim)):
                    continue
                status = TERMINATED  # the env goes on showing it
            elif truncated.get(agent) and not terminated.get(agent):
                status, cut_short = TRUNCATED_WAITING if agent in waiting else TRUNCATED, True
            else:
                status = TERMINATED
                if self._as_deployed and listed and (agent not in observations or isinstance(env, TurnsShim)):
                    continue
            step.status[copy, slot] = status
            # An env that withholds a final observation leaves the one before as the best guess to bootstrap from.
            observation = observations[agent] if agent in observations else before[agent]
            if status <= WAITING:
                living[agent] = observation
                acting += [agent] * (status == ACTIVE)
            info = infos.get(agent) if infos else None
            if offered and status == ACTIVE and agent in offered:
                info = {MASK: offered[agent], **(info or {})}
                infos = {**(infos or {}), agent: info}
            try:
                observation, mask = split_mask(observation, info)
                arrays = read_observation(self.spec.groups[index], observation)
                if mask is not None:
                    mask = None if agent in waiting else self._readers[index].read(mask, status == ACTIVE)
            except ValueError as error:
                raise self._breach(copy, f"the observation of {agent!r} has {error}") from None
            if self._unchecked:
                self._check_cast(agent, observation)
            for name, array in arrays.items():
                step.observations[name][copy, slot] = array
            if mask is not None and step.masks is not None:
                step.masks[copy, slot] = mask
            if info and isinstance(info, Mapping):
                self._read_info(copy, agent, info, step)
        self.living[copy], self._acting[copy], self._infos[copy] = living, acting, infos or {}
        out.status[copy] = ACTIVE if living else TRUNCATED if cut_short else TERMINATED
        # Nothing bootstraps from a terminal state, and some envs cannot give one once their agents are gone.
        if out.state is not None and self._state_space is not None and (living or cut_short):
            state = env.state()
            try:
                out.state[copy] = self._flat_state(self._state_space, state, out.state.shape[-1])
            except ValueError as error:
                raise self._breach(copy, f"the global state has {error}") from None

    def _flat_state(self, space: spaces.Space, state: Observation, size: int) -> np.ndarray:
        if not (sets := self.spec.state_sets).shapes:
            return flatten(space, state, size)
        return np.concatenate([it.ravel() for it in read_parts(space, state, sets.most, pictures=False).values()])

    def _check_cast(self, agent: AgentId, observation: Observation) -> None:
        self._unchecked -= 1
        if found := lossy_cast(self.spec.groups[self._slots[agent][0]], observation):
            self._unchecked = 0
            self.notices.append(f"the observation of {agent!r} has {found}. The policy sees the changed values.")

    def _read_info(self, copy: int, agent: AgentId, info: Section, step: GroupStep) -> None:
        index, slot = self._slots[agent]
        for name, array in step.labels.items():
            if info.get(name) is not None:
                try:
                    array[copy, slot] = np.reshape(info[name], array.shape[-1])
                except (TypeError, ValueError):
                    what = (
                        f"the label {name!r} of {agent!r} is not the {array.shape[-1]} numbers that the model declares"
                    )
                    raise self._breach(copy, what) from None
        reported = found if isinstance(found := info.get("metrics"), Mapping) else {}
        if isinstance(outcome := info.get("outcome"), Real) and outcome in (-1, 0, 1):
            reported = {**reported, f"{OUTCOME}{agent}": outcome}
        if self.costs:
            costs = {name: reported.get(name, info.get(name)) for name in self.costs}
            reported = {
                **reported,
                **{it: self._cost(copy, agent, it, costs[it]) for it in costs if costs[it] is not None},
            }
        for name, value in reported.items():
            if isinstance(value, Real | np.bool_):
                if name not in self._metrics:
                    self._metrics[name] = np.full((len(self._envs), len(self._slots)), np.nan)
                self._metrics[name][copy, self.spec.slices[index].start + slot] = value

    def _cost(self, copy: int, agent: AgentId, name: str, value: object) -> float:
        number = np.asarray(value)
        if number.size != 1 or number.dtype.kind not in "biuf" or not np.isfinite(number).all():
            raise self._breach(copy, f"the cost {name!r} of {agent!r} is {value!r}, not one finite number")
        return float(number.item())

    def _single_number(self, copy: int, agent: AgentId, reward: object) -> float:
        try:
            return float(np.asarray(reward).item())
        except (TypeError, ValueError):
            raise self._breach(copy, f"the reward of {agent!r} is {reward!r}, not one number") from None

    def _breach(self, copy: int, what: str, advice: str = "") -> EnvBreachError:
        return EnvBreachError(f"{what}, at step {self._ages[copy]} of an episode. {advice}".strip())
