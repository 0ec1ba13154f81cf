"""`tennis`: two rackets keep a ball in the air, after the Unity ML-Agents task. The simulation is our own.

Units are metres and seconds. The net stands at x = 0. Each racket sees the court from its own side, where x is
negative and the net is ahead. A racket leans towards the net, and the ball leaves it by the law of reflection, so the
racket's speed at the moment of contact decides how far the ball flies.
"""

import math
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces
from numba import njit

from marl_ray.data.spec import Group, Spec
from marl_ray.data.status import Status
from marl_ray.data.trajectory import VECTOR, Step
from marl_ray.envs.base import BatchedEnv
from marl_ray.envs.native.canvas import INK, Canvas
from marl_ray.envs.native.streams import between, uniform
from marl_ray.support.settings import Count, Settings

HALF, NET_HEIGHT, GRAVITY = 10.0, 1.5, 9.81
SPAN, STAND, LEAN, BOUNCE = 2.0, 0.8, math.radians(35), 0.9  # the racket's length, height, tilt and restitution
RUN, GRIP, JUMP = 6.0, 0.25, 4.0  # its top speed, how much of a change of speed it makes in a tick, and its take-off
TICK, TICKS = 0.02, 5  # a step is 0.1 s
HIT, MISS = 0.1, -0.01
FRAMES, NUMBERS = 3, 8
BALL, NOBODY = 2, -1
X, Y, VX, VY = range(4)
NX, NY = math.sin(LEAN), math.cos(LEAN)


class TennisOptions(Settings):
    max_cycles: Count = 500
    blind: bool = False  # the ball's numbers are zero, to show what can be won without skill


class Tennis(BatchedEnv):
    """An action is (move, jump) in [-1, 1]. The racket jumps if it is on the ground and `jump` is above 0.5."""

    def __init__(self, count: int, **options: object) -> None:
        self.options = TennisOptions.parse(options, "env_kwargs.")
        seen, acts = spaces.Box(-np.inf, np.inf, (FRAMES * NUMBERS,)), spaces.Box(-1, 1, (2,))
        agents = ("racket_0", "racket_1")  # a team: each needs the other's returns to hit again
        self.spec = Spec(
            (Group("racket", agents, seen, acts, interchangeable=True),),
            teams=(agents,),
            native=True,
            horizon=self.options.max_cycles,
        )
        self.bodies = np.zeros((count, 3, 4))  # each racket as it sees itself, then the ball as racket_0 sees it
        self.hitters = np.zeros(count, np.int64)  # who has hit the ball since it last crossed the net
        self._frames = np.zeros((count, 2, FRAMES, NUMBERS), np.float32)
        self._ages, self._streams = np.zeros(count, np.int64), np.zeros(count, np.uint64)

    def reset(self, seeds: Sequence[int], out: Step) -> None:
        self._streams[:] = seeds
        self.step([np.zeros((len(seeds), 2, 2), np.float32)], np.ones(len(seeds), bool), out)

    def step(self, actions: Sequence[np.ndarray], restart: np.ndarray, out: Step) -> None:
        (group,), over = out.groups, np.zeros(len(restart), bool)
        world = (self.bodies, self.hitters, self._frames, self._streams)
        _step_all(actions[0], restart, self.options.blind, world, group.rewards, over)
        self._ages = np.where(restart, 0, self._ages + 1)
        out.status[self._ages >= self.options.max_cycles] = Status.TRUNCATED
        out.status[over] = Status.TERMINATED
        group.observations[VECTOR][:], group.status[:] = self._frames.reshape(len(over), 2, -1), out.status[:, None]

    def render(self, copy: int) -> np.ndarray:
        canvas = Canvas(-HALF - 2, HALF + 2, -1, 9.8, 640)
        canvas.line((-HALF, -0.1), (HALF, -0.1), 0.2, (70, 140, 90))
        canvas.line((0, 0), (0, NET_HEIGHT), 0.1, INK)
        for (x, y, _, _), sign, colour in zip(
            self.bodies[copy], (1, -1), [(70, 110, 215), (215, 80, 70)], strict=False
        ):
            ends = [(sign * (x + end * NY * SPAN / 2), y - end * NX * SPAN / 2) for end in (-1, 1)]
            canvas.line(ends[0], ends[1], 0.2, colour)
        canvas.disc(self.bodies[copy, BALL, :2], 0.18, (200, 170, 0))
        return canvas.picture()


@njit(cache=True)
def _serve(bodies: np.ndarray, streams: np.ndarray, env: int) -> None:
    """The ball comes over the net to one side, and would land anywhere in most of it."""
    for side in range(2):
        bodies[side, X], bodies[side, Y], bodies[side, VX], bodies[side, VY] = (
            between(streams, env, -9, -2),
            STAND,
            0,
            0,
        )
    height, landing = between(streams, env, 3.5, 5.5), between(streams, env, 3.5, 9.0)
    away = 1 if uniform(streams, env) < 0.5 else -1
    bodies[BALL, X], bodies[BALL, Y] = 0.01 * away, height
    bodies[BALL, VX], bodies[BALL, VY] = away * landing / math.sqrt(2 * (height - STAND) / GRAVITY), 0


@njit(cache=True)
def _run(racket: np.ndarray, move: float, jump: float) -> None:
    racket[VX] += GRIP * (RUN * move - racket[VX])
    if racket[Y] > STAND:
        racket[VY] -= GRAVITY * TICK
    else:
        racket[VY] = JUMP if jump > 0.5 else 0.0
    racket[X] += racket[VX] * TICK
    racket[Y] = max(STAND, racket[Y] + racket[VY] * TICK)
    if not -HALF <= racket[X] <= -SPAN / 2:
        racket[X], racket[VX] = min(max(racket[X], -HALF), -SPAN / 2), 0.0


@njit(cache=True)
def _bounce(ball: np.ndarray, racket: np.ndarray, sign: int) -> bool:
    """Reflect the ball if it went through the racket's face in this tick."""
    dx, dy = sign * ball[X] - racket[X], ball[Y] - racket[Y]
    height, closing = dx * NX + dy * NY, (sign * ball[VX] - racket[VX]) * NX + (ball[VY] - racket[VY]) * NY
    if not (closing * TICK <= height < 0 and abs(dx * NY - dy * NX) <= SPAN / 2):
        return False
    for axis, along in ((X, sign * NX), (Y, NY)):
        ball[axis] -= (1 + BOUNCE) * height * along
        ball[axis + 2] -= (1 + BOUNCE) * closing * along
    return True


@njit(cache=True)
def _play(actions: np.ndarray, bodies: np.ndarray, hitters: np.ndarray, env: int, paid: np.ndarray) -> bool:
    """One step. Returns whether the rally is over."""
    ball = bodies[BALL]
    for _ in range(TICKS):
        for racket in range(2):
            _run(bodies[racket], actions[racket, 0], actions[racket, 1])
        side = int(ball[X] > 0)
        ball[X] += ball[VX] * TICK
        ball[Y] += (ball[VY] - GRAVITY * TICK / 2) * TICK
        ball[VY] -= GRAVITY * TICK
        if int(ball[X] > 0) != side:
            paid[side] += HIT if ball[Y] > NET_HEIGHT else MISS
            hitters[env] = NOBODY
            if ball[Y] <= NET_HEIGHT:
                return True
        elif _bounce(ball, bodies[side], 1 - 2 * side):
            if hitters[env] == side:  # twice in a row
                paid[side] += MISS
                return True
            hitters[env] = side
        elif ball[Y] <= 0:
            out = abs(ball[X]) > HALF and hitters[env] == NOBODY
            paid[1 - side if out else side] += MISS
            return True
    return False


@njit(cache=True)
def _step_all(
    actions: np.ndarray, restart: np.ndarray, blind: bool, world: tuple, rewards: np.ndarray, over: np.ndarray
) -> None:
    all_bodies, hitters, all_frames, streams = world
    for env, bodies in enumerate(all_bodies):
        if restart[env]:
            _serve(bodies, streams, env)
            hitters[env] = NOBODY
        else:
            over[env] = _play(actions[env], bodies, hitters, env, rewards[env])
        for side in range(2):
            frames = all_frames[env, side]
            for number in range(NUMBERS):
                mirror = -1 if side and number % 2 == 0 else 1
                now = bodies[side, number] if number < 4 else 0.0 if blind else mirror * bodies[BALL, number - 4]
                for frame in range(FRAMES):  # oldest first
                    frames[frame, number] = now if restart[env] or frame == FRAMES - 1 else frames[frame + 1, number]
