"""Envs whose true mean score is known, with the ways in which simulators treat their seeds, and controllers."""

import random

import numpy as np
from gymnasium.spaces import Box, Discrete
from toy_base import Toy

from marl_ray import BatchedEnv, Group, Spec, Status


class Days(Toy):
    """Each step costs the day's demand. A day lasts 4 steps or, if `uneven`, a geometric number whose mean is 4."""

    spaces = {"light_0": (Box(0, 1, (1,)), Discrete(2))}  # noqa: RUF012
    truth, stored = -2.0, 1

    def __init__(self, seeding="usual", uneven=False, length=4, log=None):
        self.seeding, self.uneven, self.usual, self.log = seeding, uneven, length, log
        self.rng = np.random.default_rng(5)

    def reset(self, seed=None, options=None):
        self.stored = self.stored if seed is None else seed
        return super().reset({"usual": seed, "sticky": self.stored}.get(self.seeding))

    def begin(self):
        drawn = {"numpy": np.random.random, "python": random.random}.get(self.seeding, self.rng.random)
        self.demand, self.length = drawn(), self.rng.geometric(1 / self.usual) if self.uneven else self.usual

    def observe(self, agent):
        return np.float32([self.demand])

    def pay(self, actions):
        if actions["light_0"]:
            self.rng.random(), np.random.random(), random.random()  # how far the streams go depends on the actions
        if self.log and self.t == self.length - 1:
            with open(self.log, "a") as file:  # noqa: PTH123
                print(self.demand, self.length, file=file)
        return {"light_0": -self.demand}


def logged_by_role(folder, env_index, **options):
    """In a run with one worker, that has every tenth number from 1."""
    return Days(log=f"{folder}/{'worker' if env_index % 10 == 1 else 'others'}", **options)


class BatchedDays(BatchedEnv):
    steps, made = 0, []

    def __init__(self, count, length):
        self.spec = Spec((Group("light", ("light_0",), Box(0, 1, (1,)), Discrete(2)),), native=True)
        self.made.append(self)
        self.length, self.ages = length, np.zeros(count, int)

    def reset(self, seeds, out):
        self.rng = np.random.default_rng(seeds)
        self.step([self.ages[:, None]], np.ones(len(seeds), bool), out)

    def step(self, actions, restart, out):
        self.steps += int((~restart).sum())
        self.ages = (self.ages + 1) * ~restart
        out.groups[0].rewards[:, 0] = self.rng.random(len(restart)) * ~restart
        out.status[:] = np.where(self.ages == self.length, Status.TERMINATED, Status.ACTIVE)
        out.groups[0].status[:] = out.status[:, None]


class Phases(Toy):
    """Each of two lights earns 1 a step for three of one phase, then three of the other."""

    best = 20
    spaces = dict.fromkeys(["light_0", "light_1"], (Box(0, 1, (1,)), Discrete(2)))

    def observe(self, agent):
        return np.float32([0])

    def info(self, agent):
        return {"due": self.t // 3 % 2}

    def pay(self, actions):
        return {agent: float(action == self.t // 3 % 2) for agent, action in actions.items()}


def hold(observation, mask):
    return 0


def switch(observation, mask):
    return 1


class Ticking:
    ticks = 0

    def reset(self):
        self.ticks = 0

    def __call__(self, observation, mask):
        self.ticks += 1
        return (self.ticks - 1) // 3 % 2


class Planning(Ticking):
    def act(self, observations, infos):
        return dict.fromkeys(observations, self(None, None))


class Peeking:
    def __init__(self, env):
        self.env = env

    def act(self, observations, infos):
        return dict.fromkeys(observations, self.env.t // 3 % 2)


class Informed:
    def act(self, observations, infos):
        return {agent: infos[agent]["due"] for agent in observations}


class Forgetful:
    def act(self, observations, infos):
        return {"light_0": 0}


ticking, planning = Ticking(), Planning()
