"""Envs that misbehave on purpose."""

import os
import random
import signal
import sys
import time
from pathlib import Path

import numpy as np
from gymnasium.spaces import Discrete, Text
from tasks import Echo


class Breach(Echo):
    """Breaks its contract for agent_1 at step 3."""

    def __init__(self, how):
        super().__init__()
        self.how = how

    def step(self, actions):
        observations, rewards, terminated, truncated, infos = super().step(actions)
        if self.t == 3:
            match self.how:
                case "nan observation":
                    observations["agent_1"] = np.array([0, np.nan, 0])
                case "infinite reward":
                    rewards["agent_1"] = np.inf
                case "reward vector":
                    rewards["agent_1"] = np.zeros(2)
                case "out of space":
                    observations["agent_1"] = np.float32([0, 7, 0])
                case "float64":
                    observations["agent_1"] = np.zeros(3)
                case "shape":
                    observations["agent_1"] = np.zeros(4)
                case "scalar":
                    observations["agent_1"] = 0.0
                case "missing":
                    del observations["agent_1"]
                case "no legal action":
                    infos["agent_1"] = {"action_mask": np.zeros(3, np.int8)}
                case "mask shape":
                    infos["agent_1"] = {"action_mask": np.ones(2, np.int8)}
        return observations, rewards, terminated, truncated, infos


class Broken(Echo):
    def pay(self, actions):
        raise KeyError("the gearbox fell out")


class Tripwire(Echo):
    """The first step, in any process, to find a file named `raise`, `hang` or `crash` in `folder` does that.

    No new copy starts while a file named `closed` lies beside that folder.
    """

    def __init__(self, folder, **options):
        super().__init__(**options)
        self.folder = Path(folder)
        while self.folder.with_name("closed").exists():
            time.sleep(0.05)

    def pay(self, actions):
        for wire in self.folder.iterdir():
            try:
                wire.unlink()
            except FileNotFoundError:
                continue
            if wire.name == "raise":
                raise OSError("the simulator hiccupped")
            if wire.name == "crash":
                os._exit(1)
            time.sleep(3600)
        return super().pay(actions)


class Endless(Echo):
    """Pays 1 a step to each agent for ever."""

    def __init__(self):
        super().__init__(length=np.inf)

    def pay(self, actions):
        return dict.fromkeys(actions, 1.0)


class BothFlags(Echo):
    def step(self, actions):
        observations, rewards, terminated, _, infos = super().step(actions)
        return observations, rewards, terminated, terminated, infos


class Wordy(Echo):
    def __init__(self):
        super().__init__()
        self.spaces = {"agent_0": (Text(5), Discrete(3))}


class Unseeded(Echo):
    def reset(self, seed=None, options=None):
        self.rng = np.random.default_rng()
        return super().reset()


class Quits(Echo):
    """Calls sys.exit(0) when it is made, or in a step."""

    def __init__(self, when):
        super().__init__()
        if when == "made":
            sys.exit(0)

    def pay(self, actions):
        sys.exit(0)


class TakesSignals(Echo):
    """Sets handlers of its own at every reset, as some simulators' clients do."""

    def begin(self):
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: None)


class Chatty(Echo):
    def begin(self):
        print("a new episode", flush=True)


class Dice(Echo):
    """It ignores its seed, and pays what the global generators and its own action space draw."""

    def __init__(self):
        super().__init__()
        self.bonus = random.random()

    def pay(self, actions):
        import torch

        luck = random.random() + np.random.rand() + torch.rand(()).item() + self.action_space("agent_0").sample()
        return {agent: float(reward + luck + self.bonus) for agent, reward in super().pay(actions).items()}


class Faint(Echo):
    def pay(self, actions):
        return dict.fromkeys(actions, 1e-5)
