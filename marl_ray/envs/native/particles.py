"""The physics that the nine particle scenarios share (Lowe et al. 2017). It follows `mpe2` step for step."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces
from numba import njit

from marl_ray.data.spec import Spec
from marl_ray.data.status import Status
from marl_ray.data.trajectory import VECTOR, Step
from marl_ray.envs.base import BatchedEnv
from marl_ray.envs.grouping import group_agents, particle_teams
from marl_ray.envs.native.canvas import Canvas, Colour
from marl_ray.envs.native.streams import between, uniform
from marl_ray.support.errors import InputError
from marl_ray.support.settings import Count, Settings, UnknownSettingError

DT, DAMPING, CONTACT_FORCE, CONTACT_MARGIN = 0.1, 0.25, 100.0, 1e-3
LEVERS = 5  # rest, left, right, down, up
GREY, RED, BLUE, GREEN = (110, 110, 110), (215, 80, 70), (70, 110, 215), (60, 170, 90)


class Body(NamedTuple):
    """An agent if it has a name, and otherwise a landmark."""

    size: float = 0.05
    colour: Colour = GREY
    collides: bool = False
    name: str = ""
    observes: int = 0
    thrust: float = 0.0  # 0 for one that never moves
    max_speed: float = math.inf
    speaks: bool = False
    start: float = 1.0  # it starts anywhere within this of the centre, on each axis


class ParticleOptions(Settings):
    max_cycles: Count = 25
    continuous_actions: bool = False


class Particles(BatchedEnv):
    mpe2: ClassVar[str]  # the env that it follows
    options_type: ClassVar[type[ParticleOptions]] = ParticleOptions
    words: ClassVar[int] = 0  # the size of a message

    @abstractmethod
    def bodies(self) -> list[Body]:
        """Agents in the order of their groups, and then landmarks."""

    @abstractmethod
    def report(self, seen: np.ndarray, paid: np.ndarray) -> None:
        """Fill in all the agents' observations one after another [B, numbers], and their rewards [B, agents]."""

    def __init__(self, count: int, **options: object) -> None:
        try:
            self.options: Any = self.options_type.parse(options, "env_kwargs.")
        except UnknownSettingError as error:
            raise InputError(f"{error} For mpe2's other options, use --env mpe2.{self.mpe2}.") from None
        self._bodies = self.bodies()
        agents = [body for body in self._bodies if body.name]
        groups = group_agents((it.name, spaces.Box(-np.inf, np.inf, (it.observes,)), self._acts(it)) for it in agents)
        teams = particle_teams([agent.name for agent in agents])
        self.spec = Spec(
            tuple(replace(group, interchangeable=True) for group in groups),
            teams=teams,
            native=True,
            horizon=self.options.max_cycles,
        )
        self._controls = [self._control_table(agents[where.start]) for where in self.spec.slices]
        self._traits = np.array(
            [(it.size, it.collides, it.thrust, it.max_speed, it.start) for it in self._bodies]
        ).T.copy()
        self.sizes = self._traits[0]
        self.positions, self.velocities = (np.zeros((count, len(self._bodies), 2)) for _ in range(2))
        self.speech = np.zeros((count, len(agents), self.words))
        self.goals = np.zeros(
            (count, 2), np.int64
        )  # two landmarks, drawn for each episode, for scenarios that want any
        self._ages, self._streams = np.zeros(count, np.int64), np.zeros(count, np.uint64)
        self._commands = np.zeros((count, len(agents), LEVERS + self.words), np.float32)
        self._seen = np.zeros((count, sum(agent.observes for agent in agents)), np.float32)
        self._paid = np.zeros((count, len(agents)), np.float32)

    def reset(self, seeds: Sequence[int], out: Step) -> None:
        self._streams[:] = seeds
        self._advance(np.ones(len(seeds), bool), out)

    def step(self, actions: Sequence[np.ndarray], restart: np.ndarray, out: Step) -> None:
        for action, table, where in zip(actions, self._controls, self.spec.slices, strict=True):
            self._commands[:, where] = action @ table if self.options.continuous_actions else table.take(action, 0)
        self._advance(restart, out)

    def colour(self, copy: int, body: int) -> Colour:
        return self._bodies[body].colour

    def render(self, copy: int) -> np.ndarray:
        """A speaker has the number of its loudest word on it."""
        reach = max(1.4, np.nanmax(np.abs(self.positions[copy])) + 0.2)
        canvas, agents = Canvas(-reach, reach, -reach, reach, 400), len(self.spec.agents)
        for index in [*sorted(range(agents, len(self._bodies)), key=lambda it: -self.sizes[it]), *range(agents)]:
            body, place = self._bodies[index], self.positions[copy, index]
            if np.isnan(place).any():  # it takes no part in this episode
                continue
            canvas.disc(place, body.size, (*self.colour(copy, index), 190 if body.name else 255))
            if body.speaks and self.speech[copy, index].any():
                canvas.text(place, str(self.speech[copy, index].argmax()))
        return canvas.picture()

    def _acts(self, agent: Body) -> spaces.Space:
        size = len(self._control_table(agent))
        return spaces.Box(0, 1, (size,)) if self.options.continuous_actions else spaces.Discrete(size)

    def _control_table(self, agent: Body) -> np.ndarray:
        """The levers and words that each component, or each discrete action, of an agent stands for."""
        unit = np.eye(LEVERS + self.words, dtype=np.float32)
        levers, words = unit[: LEVERS * (agent.thrust > 0)], unit[LEVERS:][: self.words * agent.speaks]
        if self.options.continuous_actions or not len(levers) or not len(words):
            return np.concatenate([levers, words])
        return (words[:, None] + levers).reshape(-1, len(unit))

    def _advance(self, restart: np.ndarray, out: Step) -> None:
        world = (self.positions, self.velocities, self.speech, self.goals, self._ages, self._streams)
        _step_all(self._commands, restart, self._traits, world)
        out.status[self._ages >= self.options.max_cycles] = Status.TRUNCATED
        self._show(restart, out)

    def _show(self, restart: np.ndarray, out: Step) -> None:
        self.report(self._seen, self._paid)
        self._paid[restart] = 0
        seen = self._seen
        for step, where in zip(out.groups, self.spec.slices, strict=True):
            observations = step.observations[VECTOR]
            observations[:] = seen[:, : observations[0].size].reshape(observations.shape)
            step.rewards[:], step.status[:] = self._paid[:, where], out.status[:, None]
            seen = seen[:, observations[0].size :]


@njit(cache=True, inline="always")
def distance(position: np.ndarray, i: int, j: int) -> float:
    return math.sqrt((position[i, 0] - position[j, 0]) ** 2 + (position[i, 1] - position[j, 1]) ** 2)


@njit(cache=True)
def _move(
    commands: np.ndarray, traits: np.ndarray, position: np.ndarray, velocity: np.ndarray, force: np.ndarray
) -> None:
    size, collides, thrust, max_speed = traits[0], traits[1], traits[2], traits[3]
    agents = len(commands)
    for i in range(agents):
        force[i, 0] = thrust[i] * (np.float64(commands[i, 2]) - commands[i, 1])
        force[i, 1] = thrust[i] * (np.float64(commands[i, 4]) - commands[i, 3])
    for i in range(agents):
        for j in range(i + 1, len(position)):
            if not (collides[i] and collides[j]):
                continue
            apart = distance(position, i, j)
            overlap = (size[i] + size[j] - apart) / CONTACT_MARGIN
            if overlap > -40 and apart > 0:  # further apart, the soft contact is below rounding error
                push = CONTACT_FORCE * CONTACT_MARGIN * np.logaddexp(0.0, overlap) / apart
                for axis in range(2):
                    along = push * (position[i, axis] - position[j, axis])
                    force[i, axis] += along
                    force[j, axis] -= along
    for i in range(agents):
        if thrust[i]:
            for axis in range(2):
                position[i, axis] += velocity[i, axis] * DT
                velocity[i, axis] = velocity[i, axis] * (1 - DAMPING) + force[i, axis] * DT
            speed = math.sqrt(velocity[i, 0] ** 2 + velocity[i, 1] ** 2)
            if speed > max_speed[i]:
                velocity[i, 0] *= max_speed[i] / speed
                velocity[i, 1] *= max_speed[i] / speed


@njit(cache=True)
def _step_all(commands: np.ndarray, restart: np.ndarray, traits: np.ndarray, world: tuple) -> None:
    positions, velocities, speech, goals, ages, streams = world
    count, agents, words = speech.shape
    bodies = positions.shape[1]
    force = np.zeros((bodies, 2))
    for env in range(count):
        ages[env] = 0 if restart[env] else ages[env] + 1
        if restart[env]:
            for axis in range(2):
                goals[env, axis] = int(uniform(streams, env) * (bodies - agents))
                for i in range(bodies):
                    positions[env, i, axis] = between(streams, env, -traits[4, i], traits[4, i])
                    velocities[env, i, axis] = 0.0
        else:
            _move(commands[env], traits, positions[env], velocities[env], force)
        for i in range(agents):
            for word in range(words):
                speech[env, i, word] = 0.0 if restart[env] else commands[env, i, LEVERS + word]
