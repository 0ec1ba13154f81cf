"""Tasks whose spaces are nested, or are pictures."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from toy_base import Toy


class Console(Toy):
    """Agents 7 and 9 earn a share of 1 a step for each control that they set as they are shown. It has a Dict state."""

    best, length, max_cycles = 10, 5, 5

    def __init__(self, lever=True):
        controls = {
            "dials": MultiDiscrete([3, 2], start=[1, -1]),
            "more": Tuple([Discrete(2, start=4), MultiBinary(1)]),
        }
        self.controls = Dict(controls | {"lever": Box(2, 6, (1, 1))} if lever else controls)
        self.state_space = Dict(time=Discrete(6), shown=Tuple([self.controls] * 2))
        self.spaces, self.shown = dict.fromkeys([7, 9], (self.controls, self.controls)), {}

    def observe(self, agent):
        self.shown[agent] = {
            "dials": self.rng.integers([1, -1], [4, 1]),
            "more": (int(self.rng.integers(4, 6)), self.rng.integers(2, size=1, dtype=np.int8)),
        } | ({"lever": self.rng.uniform(2, 6, (1, 1)).astype(np.float32)} if "lever" in self.controls.spaces else {})
        return self.shown[agent]

    def info(self, agent):
        """The setting after the right one is illegal for the first dial."""
        self.shown[agent, "barred"] = self.shown[agent]["dials"][0] % 3
        first, free = (np.arange(3) != self.shown[agent, "barred"]).astype(np.int8), np.ones(2, np.int8)
        return {"action_mask": {"dials": (first, free), "more": (free, free)}}

    def state(self):
        return {"time": self.t, "shown": (self.shown[7], self.shown[9])}

    def pay(self, actions):
        rewards = {}
        for agent, action in actions.items():
            shown = self.shown[agent]
            assert action["dials"][0] - 1 != self.shown[agent, "barred"]
            marks = [
                *(action["dials"] == shown["dials"]),
                *(np.all(a == b) for a, b in zip(action["more"], shown["more"], strict=True)),
            ]
            marks += [1 - abs(action["lever"] - shown["lever"]).item() / 4] if "lever" in action else []
            rewards[agent] = float(np.mean(marks))
        return rewards


class Spot(Toy):
    """Each agent earns 1 a step for naming the third of its picture that holds a dot, or the opposite if flipped."""

    best, length, max_cycles = 10, 5, 5

    def __init__(self, layout="last"):
        shape = {"last": (16, 18, 3), "first": (3, 16, 18), "grey": (16, 18)}[layout]
        self.layout, self.answer = layout, {}
        seen = Dict(flipped=Discrete(2), picture=Box(0, 255, shape, np.uint8))
        self.spaces = dict.fromkeys(["eye_0", "eye_1"], (seen, Discrete(3)))

    def observe(self, agent):
        third, flipped, row, column = self.rng.integers([3, 2, 13, 3])
        picture = self.rng.integers(40, size=(16, 18, 3), dtype=np.uint8)
        picture[row : row + 4, 6 * third + column : 6 * third + column + 4] = 255
        self.answer[agent] = 2 - third if flipped else third
        layouts = {"last": picture, "first": picture.transpose(2, 0, 1), "grey": picture[..., 0]}
        return {"flipped": flipped, "picture": layouts[self.layout]}

    def pay(self, actions):
        return {agent: float(action == self.answer[agent]) for agent, action in actions.items()}


class Film(Toy):
    """Two agents see noise, as a stack of the last `depth` frames, which are bytes times `scale` plus `low`."""

    def __init__(self, depth=4, colours=1, first=False, scale=None, low=0, length=30, smooth_after=10**9):
        self.depth, self.first, self.scale, self.low, self.length = depth, first, scale, low, length
        self.frame = (colours, 16, 18) if first else (16, 18, colours)
        shape = (depth * colours, 16, 18) if first else (16, 18, depth * colours)
        seen = Box(0, 255, shape, np.uint8) if scale is None else Box(low, low + 255 * scale, shape)
        self.spaces, self.left = dict.fromkeys(["eye_0", "eye_1"], (seen, Discrete(2))), smooth_after

    def begin(self):
        self.agents, self.stacks = list(self.spaces), {}

    def observe(self, agent):
        frame, self.left = self.rng.integers(256, size=self.frame, dtype=np.uint8), self.left - 1
        if self.scale is not None:
            frame = (self.low + self.scale * frame * (1 if self.left >= 0 else 0.9)).astype(np.float32)
        self.stacks[agent] = [*self.stacks.get(agent, [frame] * self.depth)[1:], frame]
        return np.concatenate(self.stacks[agent], 0 if self.first else -1)

    def pay(self, actions):
        return {agent: float(action) for agent, action in actions.items()}
