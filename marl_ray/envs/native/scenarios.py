"""The nine particle scenarios: who and what is in each, and which options it takes."""

from dataclasses import replace

import numpy as np
from gymnasium import spaces
from pydantic import Field

from marl_ray.data.status import Status
from marl_ray.data.trajectory import VECTOR, Step
from marl_ray.envs.native import scenario_rules as rules
from marl_ray.envs.native.canvas import Colour
from marl_ray.envs.native.particles import BLUE, GREEN, GREY, RED, Body, ParticleOptions, Particles
from marl_ray.support.errors import InputError
from marl_ray.support.settings import Count, Share, Whole

THRUST, MOST = 5.0, 256
MARKS = (RED, GREEN, BLUE)


class Simple(Particles):
    """One agent goes to one landmark."""

    mpe2 = "simple_v3"

    def bodies(self) -> list[Body]:
        return [Body(colour=BLUE, name="agent_0", observes=4, thrust=THRUST), Body()]

    def report(self, seen: np.ndarray, paid: np.ndarray) -> None:
        rules.simple(self.positions, self.velocities, seen, paid)


class _OneGoal(Particles):
    def colour(self, copy: int, body: int) -> Colour:
        return GREEN if body == len(self.spec.agents) + self.goals[copy, 0] else super().colour(copy, body)


class AdversaryOptions(ParticleOptions):
    N: Count = Field(2, le=MOST)


class Adversary(_OneGoal):
    """N agents cover a goal without showing the adversary which landmark it is."""

    mpe2, options_type = "simple_adversary_v3", AdversaryOptions

    def bodies(self) -> list[Body]:
        n = self.options.N
        agents = [Body(0.15, BLUE, False, f"agent_{index}", 4 * n + 2, THRUST) for index in range(n)]
        return [Body(0.15, RED, False, "adversary_0", 4 * n, THRUST), *agents, *[Body(0.08)] * n]

    def report(self, seen: np.ndarray, paid: np.ndarray) -> None:
        rules.adversary(self.positions, self.goals, seen, paid)


class Crypto(Particles):
    """Alice sends Bob a message under a key that they share, and Eve listens."""

    mpe2, words = "simple_crypto_v3", 4

    def bodies(self) -> list[Body]:
        cast = [("eve_0", 4, RED), ("bob_0", 8, BLUE), ("alice_0", 8, GREEN)]
        return [Body(0.12, colour, name=name, observes=size, speaks=True) for name, size, colour in cast] + [Body()] * 2

    def report(self, seen: np.ndarray, paid: np.ndarray) -> None:
        rules.crypto(self.speech, self.goals, seen, paid)


class Push(_OneGoal):
    """An agent goes to its goal, and an adversary pushes it away."""

    mpe2 = "simple_push_v3"

    def bodies(self) -> list[Body]:
        cast = [("adversary_0", 8, RED), ("agent_0", 19, BLUE)]
        return [Body(0.05, colour, True, name, size, THRUST) for name, size, colour in cast] + [Body()] * 2

    def report(self, seen: np.ndarray, paid: np.ndarray) -> None:
        rules.push(self.positions, self.velocities, self.goals, seen, paid)


class ReferenceOptions(ParticleOptions):
    local_ratio: Share = 0.5


class Reference(Particles):
    """Each of two agents knows only the other's goal, and can speak. Each is drawn in its goal's colour."""

    mpe2, options_type, words = "simple_reference_v3", ReferenceOptions, 10

    def bodies(self) -> list[Body]:
        agents = [Body(0.075, name=f"agent_{index}", observes=21, thrust=THRUST, speaks=True) for index in range(2)]
        return agents + [Body(colour=colour) for colour in MARKS]

    def report(self, seen: np.ndarray, paid: np.ndarray) -> None:
        rules.reference(self.positions, self.velocities, self.speech, self.goals, self.options.local_ratio, seen, paid)

    def colour(self, copy: int, body: int) -> Colour:
        return MARKS[self.goals[copy, 1 - body] if body < 2 else body - 2]


class SpeakerListener(Particles):
    """A speaker that cannot move tells a listener which landmark to go to. The listener is drawn in its colour."""

    mpe2, words = "simple_speaker_listener_v4", 3

    def bodies(self) -> list[Body]:
        speaker = Body(0.075, name="speaker_0", observes=3, speaks=True)
        return [speaker, Body(0.075, name="listener_0", observes=11, thrust=THRUST), *(Body(0.04, it) for it in MARKS)]

    def report(self, seen: np.ndarray, paid: np.ndarray) -> None:
        rules.speaker_listener(self.positions, self.velocities, self.speech, self.goals, seen, paid)

    def colour(self, copy: int, body: int) -> Colour:
        return MARKS[self.goals[copy, 0]] if body == 1 else super().colour(copy, body)


class SpreadOptions(ReferenceOptions):
    N: Count = Field(3, le=MOST)
    sets: bool = False
    fewest: Count | None = None


class Spread(Particles):
    """N agents cover N landmarks without colliding.

    With `sets`, each sees landmarks and team-mates as two Sequences, and an episode has from `fewest` to N of each.
    """

    mpe2, options_type = "simple_spread_v4", SpreadOptions

    def __init__(self, count: int, **options: object) -> None:
        super().__init__(count, **options)
        most, fewest = self.options.N, self.options.fewest
        if fewest and not (self.options.sets and fewest <= most):
            raise InputError(
                f"env_kwargs.fewest needs env_kwargs.sets=true, and cannot be more than N, which is {most}."
            )
        if self.options.sets:
            offsets = spaces.Sequence(spaces.Box(-np.inf, np.inf, (2,)), stack=True)
            space = spaces.Dict({"landmarks": offsets, "mates": offsets, "own": spaces.Box(-np.inf, np.inf, (4,))})
            group = replace(self.spec.groups[0], observation_space=space, max_entities=most)
            self.spec, self._counts = replace(self.spec, groups=(group,)), np.zeros(count, np.int64)

    def _show(self, restart: np.ndarray, out: Step) -> None:
        options, (step,) = self.options, out.groups
        if not options.sets:
            super()._show(restart, out)
            return
        rules.thin_out(self.positions, self._streams, restart, options.fewest or options.N, self._counts)
        seen = tuple(step.observations[name] for name in (VECTOR, "set_0", "set_1"))
        rules.spread_sets(
            self.positions, self.velocities, self.sizes, self._counts, options.local_ratio, seen, self._paid
        )
        step.rewards[:] = self._paid * ~restart[:, None]
        step.status[:] = np.where(np.arange(options.N) < self._counts[:, None], out.status[:, None], Status.ABSENT)

    def bodies(self) -> list[Body]:
        n = self.options.N
        return [Body(0.15, BLUE, True, f"agent_{index}", 6 * n, THRUST) for index in range(n)] + [Body()] * n

    def report(self, seen: np.ndarray, paid: np.ndarray) -> None:
        rules.spread(self.positions, self.velocities, self.sizes, self.options.local_ratio, seen, paid)


class TagOptions(ParticleOptions):
    num_good: Count = Field(1, le=MOST)
    num_adversaries: Count = Field(3, le=MOST)
    num_obstacles: Whole = Field(2, le=MOST)


CHASER, RUNNER = Body(0.075, RED, True, thrust=3.0, max_speed=1.0), Body(0.05, GREEN, True, thrust=4.0, max_speed=1.3)
OBSTACLE = Body(0.2, GREY, True, start=0.9)


def _cast(body: Body, stem: str, count: int, observes: int) -> list[Body]:
    return [body._replace(name=f"{stem}_{index}", observes=observes) for index in range(count)]


class Tag(Particles):
    """Slow adversaries chase fast agents around obstacles."""

    mpe2, options_type = "simple_tag_v4", TagOptions

    def bodies(self) -> list[Body]:
        good, bad, obstacles = self.options.num_good, self.options.num_adversaries, self.options.num_obstacles
        size = 2 + 2 * (obstacles + bad + 2 * good)
        return _cast(CHASER, "adversary", bad, size) + _cast(RUNNER, "agent", good, size - 2) + [OBSTACLE] * obstacles

    def report(self, seen: np.ndarray, paid: np.ndarray) -> None:
        rules.tag(self.positions, self.velocities, self.sizes, self.options.num_adversaries, seen, paid)


class WorldCommOptions(ParticleOptions):
    num_good: Count = Field(2, le=MOST)
    num_adversaries: Count = Field(4, le=MOST)
    num_obstacles: Whole = Field(1, le=MOST)
    num_food: Count = Field(2, le=MOST)
    num_forests: Whole = Field(2, le=MOST)


class WorldComm(Particles):
    """Tag with food, forests to hide in, and a lead adversary that sees into them and can speak."""

    mpe2, options_type, words = "simple_world_comm_v3", WorldCommOptions, 4

    def bodies(self) -> list[Body]:
        good, (bad, obstacles, food, forests) = self.options.num_good, self._counts
        size = 2 + 2 * (obstacles + food + forests + bad + 2 * good) + forests
        return [
            *_cast(CHASER._replace(speaks=True, colour=(150, 40, 40)), "leadadversary", 1, size + self.words),
            *_cast(CHASER, "adversary", bad - 1, size + self.words),
            *_cast(RUNNER._replace(size=0.045), "agent", good, size - 2),
            *[OBSTACLE] * obstacles,
            *[Body(0.03, BLUE, start=0.9)] * food,
            *[Body(0.3, (190, 225, 190), start=0.9)] * forests,
        ]

    def report(self, seen: np.ndarray, paid: np.ndarray) -> None:
        rules.world_comm(self.positions, self.velocities, self.speech, self.sizes, self._counts, seen, paid)

    @property
    def _counts(self) -> tuple[int, int, int, int]:
        options = self.options
        return options.num_adversaries, options.num_obstacles, options.num_food, options.num_forests
