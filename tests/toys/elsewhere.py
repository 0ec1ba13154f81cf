"""Envs for a Python that has NumPy 1, Gymnasium and PettingZoo, and nothing of ours."""

import os
import sys

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Match(ParallelEnv):
    """Each agent earns 1 for naming the sign that it sees, so the best return is 10."""

    possible_agents = ["a_0", "a_1"]  # noqa: RUF012
    metadata = {}  # noqa: RUF012
    max_cycles = 5

    def __init__(self, wire=None, numpy=None, fail=False, leak=0, env_index=None):
        assert numpy is None or (np.__version__.startswith(numpy) and "marl_ray" not in sys.modules)
        self.wire, self.fail, self.leak, self.leaked = wire, fail, leak, []

    def observation_space(self, agent):
        return spaces.Dict(sign=spaces.Discrete(3), noise=spaces.Box(0, 1, (2,)))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.age, self.rng = self.possible_agents, 0, np.random.default_rng(seed)
        self.leaked.append(np.ones(self.leak, np.uint8))
        return self.observe(), {}

    def observe(self):
        self.signs = {agent: self.rng.integers(3) for agent in self.possible_agents}
        return {it: {"sign": sign, "noise": self.rng.random(2, np.float32)} for it, sign in self.signs.items()}

    def step(self, actions):
        if self.fail:
            print("about to fail")
            raise ValueError("the pump is dry")
        self.age += 1
        if self.age == 3 and self.wire and os.path.exists(self.wire):  # noqa: PTH110
            os.rename(self.wire, f"{self.wire}.cut")  # noqa: PTH104
            os.kill(os.getpid(), 9)
        rewards = {agent: np.float32(action == self.signs[agent]) for agent, action in actions.items()}
        ended, late = (dict.fromkeys(self.agents, it) for it in (False, self.age == self.max_cycles))
        self.agents = [] if self.age == self.max_cycles else self.agents
        return self.observe(), rewards, ended, late, {it: {"handle": self} for it in actions}


class Peeking:
    def __init__(self, env):
        self.env = env

    def act(self, observations, infos):
        return {agent: self.env.signs[agent] for agent in observations}


class OldGym:
    """`seed`, a bare observation from `reset`, and one `done`."""

    observation_space, action_space = gymnasium.spaces.Box(0, 9, (1,)), gymnasium.spaces.Discrete(2)

    def seed(self, seed):
        self.first = seed % 5

    def reset(self):
        self.age = 0
        return np.float32([self.first])

    def step(self, action):
        self.age += 1
        return np.float32([self.age]), 1.0, self.age == 3, {"TimeLimit.truncated": self.age == 3}


CLOCK = [0]


class OneClock(Match):
    """A second copy in the process moves the clock past the time that the first waits for."""

    def reset(self, seed=None, options=None):
        CLOCK[0] = 0
        return super().reset(seed)

    def step(self, actions):
        CLOCK[0] += 1
        while CLOCK[0] != self.age + 1:
            pass
        return super().step(actions)


class Stalls(Match):
    def step(self, actions):
        if os.path.exists(self.wire):  # noqa: PTH110
            os.rename(self.wire, f"{self.wire}.cut")  # noqa: PTH104
            os.read(os.pipe()[0], 1)
        return super().step(actions)


class NeverMade(Match):
    def __init__(self):
        os.read(os.pipe()[0], 1)
