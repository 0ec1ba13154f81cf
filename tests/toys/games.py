"""Games with two sides, and players for them."""

import numpy as np
from gymnasium.spaces import Box, Discrete
from toy_base import Toy


class Stakes(Toy):
    """Rock, paper, scissors, in which rock's win pays double. The equilibrium is 1/4, 1/2 and 1/4."""

    length, payoffs = 1, np.array([[0, -1, 2], [1, 0, -1], [-2, 1, 0]], float)

    def __init__(self):
        self.spaces = dict.fromkeys(["left", "right"], (Box(0, 1, (1,)), Discrete(3)))

    def observe(self, agent):
        return np.ones(1, np.float32)

    def pay(self, actions):
        won = self.payoffs[actions["left"], actions["right"]]
        return {"left": won, "right": -won}


class Judged(Stakes):
    """Two rounds. In the end the side that has earned less is named the winner, though the left is at first."""

    length = 2

    def begin(self):
        self.lead = 0

    def pay(self, actions):
        self.lead += (paid := super().pay(actions))["left"]
        return paid

    def info(self, agent):
        return {"outcome": (1 if agent == "left" else -1) * (1 if self.t < 2 else -np.sign(self.lead))}


class Quiz(Toy):
    """A side earns its right answers less the other's. Each agent sees its answer, and then its last action."""

    def __init__(self, size=2, unlike=False, declared=False):
        self.sides = [[f"{name}_{index}" for index in range(size)] for name in ("red", "blue")]
        self.metadata = {"name": "quiz"} | ({"teams": self.sides} if declared else {})
        self.spaces = dict.fromkeys(self.sides[0], (Box(0, 2, (2,)), Discrete(3)))
        self.spaces |= dict.fromkeys(self.sides[1], (Box(0, 2, (2,)), Discrete(3 + unlike)))
        self.answers = {}

    def begin(self):
        self.length, self.last = self.rng.integers(2, 6), dict.fromkeys(self.spaces, 0)

    def observe(self, agent):
        self.answers[agent] = self.rng.integers(3)
        return np.array([self.answers[agent], self.last[agent]], np.float32)

    def pay(self, actions):
        self.last = actions
        red, blue = (sum(actions[agent] == self.answers[agent] for agent in side) for side in self.sides)
        return {agent: float(red - blue if agent in self.sides[0] else blue - red) for agent in actions}


def knowing(observation, mask):
    return int(observation[0])


def stubborn(observation, mask, agent):
    return 2 if agent.startswith("red") else 1


def cheating(observation, mask):
    return 0
