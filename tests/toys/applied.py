"""Tasks that come with controllers or with costs, and whose best scores are known."""

import numpy as np
from demands import Pair
from gymnasium.spaces import Box, Discrete


class Lottery(Pair):
    """Luck is worth about 100. Each agent's first action is worth a half."""

    length = 2

    def see(self, agent):
        return [1, 0, 0]

    def earn(self, agent, action):
        return self.rng.normal(0, 50) + (self.t == 0) * action / 2

    def info(self, agent):
        return {"metrics": {"steps": self.t}}


def idle(observation, mask):
    return 0


def keen(observation, mask):
    return 1


class Vault(Pair):
    """Twenty right digits of four open it, and a wrong one jams it. Then one box holds 1, and the rest half."""

    length, best, seen, actions = 21, 2, Box(0, 1, (23,)), Discrete(4)
    code = (*np.random.default_rng(5).integers(4, size=20), 3)

    def see(self, agent):
        return [*np.eye(22)[self.t], self.held[agent] == self.t]

    def earn(self, agent, action):
        right = action == self.code[self.t]
        self.held[agent] += right * (not self.last)
        return self.last * (self.held[agent] == 20) * (1 + right) / 2


class Locksmith:
    """Opens a Vault, and takes a poorer box. It counts the steps itself, and reads the code from the env."""

    def __init__(self, env):
        self.env = env

    def reset(self):
        self.t = 0

    def act(self, observations, infos):
        assert self.t == self.env.t
        self.t += 1
        return dict.fromkeys(observations, self.env.code[self.t - 1] if self.t <= 20 else 0)


class Costly(Pair):
    """Every step looks the same. Costs are in `unit`, and `limits` are those under which `best` is the best."""

    length = 10

    def __init__(self, unit=1.0):
        self.unit = unit
        super().__init__()

    def start(self):
        return dict.fromkeys(self.limits, 0.0)

    def see(self, agent):
        return [1, 0, 0]

    def earn(self, agent, action):
        reward, *costs = self.outcome(action)
        self.held[agent] = dict(zip(self.limits, costs, strict=True))
        return reward

    def info(self, agent):
        return {name: float(cost) * self.unit for name, cost in self.held[agent].items()}


class Speeding(Costly):
    """The best policy speeds three times in ten, at random."""

    limits, best = {"fines": 6}, 6

    def outcome(self, action):
        return action, action


class Unmetered(Speeding):
    def info(self, agent):
        return {"fines": "many" if self.t == 5 else 0}


class Fuels(Costly):
    """One fuel gives 1 and soot, and another 2 and noise."""

    limits, best, actions = {"soot": 6, "noise": 4}, 14, Discrete(3)

    def outcome(self, action):
        return action, action == 1, action == 2


class Throttle(Costly):
    """Wear is the square of the speed, so the best is half speed throughout."""

    limits, best, actions = {"wear": 5}, 10, Box(0, 1, ())

    def outcome(self, action):
        return action, action**2
