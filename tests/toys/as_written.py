"""Envs with the habits of real ones."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import uuid
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from toy_base import Toy


class Cue(Toy):
    """Each agent earns 1 a step for naming the cue that it sees."""

    length, spaces = 5, dict.fromkeys(["a_0", "a_1"], (Box(0, 1, (3,)), Discrete(3)))

    def begin(self):
        self.cue = int(self.rng.integers(3))

    def observe(self, agent):
        return np.eye(3, dtype=np.float32)[self.cue]

    def pay(self, actions):
        rewards = {agent: float(action == self.cue) for agent, action in actions.items()}
        self.begin()
        return rewards


class Crowd(Cue):
    def __init__(self, size):
        self.spaces = dict.fromkeys([f"a_{index}" for index in range(size)], Cue.spaces["a_0"])


class TeamPaid(Cue):
    def pay(self, actions):
        return dict.fromkeys(actions, 1 + sum(super().pay(actions).values()))


class Pair(gymnasium.Env):
    """Two entries and one reward: the sum of the actions."""

    observation_space, action_space = Tuple([Box(0, 1, (1,))] * 2), Tuple([Discrete(2)] * 2)

    def reset(self, seed=None, options=None):
        self.t = 0
        return (np.zeros(1, np.float32),) * 2, {}

    def step(self, actions):
        self.t += 1
        return (np.zeros(1, np.float32),) * 2, *self.outcome(actions), {}

    def outcome(self, actions):
        return 2.0, False, self.t == 4


class Arrivals(Pair):
    """The first arrives at step 1, and its reward for that stays in the tuple."""

    def outcome(self, actions):
        assert all(action in (0, 1) for action in actions)
        return (1.0, 0.5), (True, self.t == 3), False


class Gate(gymnasium.Env):
    observation_space, action_space = Discrete(3), Discrete(3)

    def reset(self, seed=None, options=None):
        self.t = 0
        return 0, {}

    def action_masks(self):
        return [action == self.t % 3 for action in range(3)]

    def step(self, action):
        assert action == self.t % 3
        self.t += 1
        return self.t % 3, 1.0, self.t == 4, False, {}


def wrapped_gate():
    return gymnasium.wrappers.TimeLimit(Gate(), 10)


class MasksByAgent(Cue):
    def action_masks(self):
        return {agent: np.eye(3)[self.cue] for agent in self.agents}


class MasksInRows(Cue):
    def action_masks(self):
        return np.eye(3)[[self.cue] * 2]


class MasksOnRequest(Cue):
    def action_masks(self, agent):
        return np.eye(3)[self.cue]


class Lite(Pair):
    """SMAC's interface on a Gymnasium env."""

    def get_obs(self):
        return [np.zeros(1, np.float32)] * 2

    def get_state(self):
        return np.array([self.t, 0, 0], np.float32)

    def get_avail_actions(self):
        return [[0, 1]] * 2

    def outcome(self, actions):
        assert list(actions) == [1, 1]
        return 2.0, False, False


def wrapped_lite():
    return gymnasium.wrappers.TimeLimit(Lite(), 3)


class Ending(gymnasium.Env):
    """RLlib's interface. Its one step ends with the flags that it is given."""

    possible_agents, observation_spaces = ("a", "b"), None

    def __init__(self, config):
        self.flags = config["terminated"], config["truncated"]

    def get_observation_space(self, agent):
        return Discrete(2)

    get_action_space = get_observation_space

    def reset(self, seed=None, options=None):
        return {"a": 0, "b": 0}, {}

    def step(self, actions):
        return {"a": 1, "b": 1}, {}, *self.flags, {}


class Stated(Cue):
    def __init__(self, form):
        self.form = form
        if form == "declared":
            self.state_space = Tuple([Box(0, 9, (2, 2)), Box(0, 9, (1,))])

    def state(self):
        parts = np.array([[1, 2], [3, 4]], np.float32), np.array([5], np.float32)
        return dict(zip("ab", parts, strict=True)) if self.form == "dict" else parts


class Cast(Cue):
    def __init__(self, how):
        image, counts = Box(0, 255, (16, 16, 3), np.uint8), Dict({"counts": Box(0, 9, (2,), np.int32)})
        space, self.value = {
            "fractions": (image, np.full(image.shape, 0.5)),
            "wrapping": (image, np.full(image.shape, 300)),
            "nested": (counts, {"counts": np.array([1.0, 2.5])}),
            "whole": (image, np.full(image.shape, 200.0)),
        }[how]
        self.spaces = dict.fromkeys(self.spaces, (space, Discrete(3)))

    def observe(self, agent):
        return self.value


class Dim(Cue):
    """The cue is a stripe of 2s in a picture whose bound is far higher."""

    spaces = dict.fromkeys(Cue.spaces, (Box(0, 10**6, (18, 18, 1), np.int32), Discrete(3)))

    def observe(self, agent):
        picture = np.zeros((18, 18, 1), np.int32)
        picture[6 * self.cue : 6 * self.cue + 6] = 2
        return picture


class Reach(Cue):
    spaces = dict.fromkeys(Cue.spaces, (Box(0, 1, (3,)), Box(np.float32([-np.inf, 0]), np.float32([np.inf, 1]))))

    def pay(self, actions):
        return {agent: -abs(float(action[0]) - 3) for agent, action in actions.items()}


class Traffic(Toy):
    """Three cars at a time, with new ids, each of which names its own cue twice and is replaced in that very step."""

    length, possible_agents = 6, ()

    def __init__(self, ids="car"):
        self.ids, self.made = ids, 0

    def observation_space(self, agent):
        return Box(0, 1, (3,))

    def action_space(self, agent):
        return Discrete(3)

    def begin(self):
        self.cues = {}
        self.agents = self.fresh()

    def fresh(self):
        self.made += 3
        ids = [f"car{self.made + it}" if self.ids == "car" else str(uuid.uuid4()) for it in range(3)]
        self.cues |= {agent: int(self.rng.integers(3)) for agent in ids}
        return ids

    def present(self):
        return self.agents if self.t % 2 else self.fresh()

    def observe(self, agent):
        return np.eye(3, dtype=np.float32)[self.cues[agent]]

    def pay(self, actions):
        return {agent: float(action == self.cues[agent]) for agent, action in actions.items()}


class Logged(Cue):
    """It holds a file named for its number for as long as it is open, and refuses a number that is taken."""

    def __init__(self, folder, env_index, fail_at=None):
        assert threading.current_thread() is threading.main_thread()
        self.file, self.fail_at, self.steps = Path(folder, str(env_index)), fail_at, 0
        self.file.touch(exist_ok=False)
        with Path(folder).with_suffix(".made").open("a") as log:
            print(env_index, file=log)

    def pay(self, actions):
        self.steps += 1
        assert self.steps != self.fail_at
        return super().pay(actions)

    def close(self):
        self.file.unlink()


def logged_by_config(config):
    return Logged(config["folder"], f"{config.worker_index}-{config.vector_index}")


WORLD = {}


class SharedWorld(Cue):
    def begin(self):
        super().begin()
        WORLD["cue"] = self.cue

    def pay(self, actions):
        self.cue = WORLD["cue"]
        return super().pay(actions)


class GloballyRandom(Cue):
    def reset(self, seed=None, options=None):
        if seed is not None:
            np.random.seed(seed)
        return super().reset()

    def begin(self):
        self.cue = np.random.randint(3)


class Simulator(Cue):
    """One copy in a process, which binds a port. If the file `wire` exists, the copy that takes it is killed."""

    def __init__(self, port, env_index, wire=None):
        if WORLD.setdefault("simulator", self) is not self:
            raise RuntimeError("the engine is already running")
        self.socket, self.wire = socket.create_server(("127.0.0.1", port + env_index)), wire

    def pay(self, actions):
        if self.wire and self.t == 2:
            with contextlib.suppress(FileNotFoundError):
                Path(self.wire).unlink()
                os.kill(os.getpid(), signal.SIGKILL)
        return super().pay(actions)

    def close(self):
        self.socket.close()
        del WORLD["simulator"]


class Doomed(Cue):
    def pay(self, actions):
        os._exit(3)


class Launcher(Cue):
    def __init__(self):
        self.program = subprocess.Popen([sys.executable, "-S", "-c", "input()"], stdin=subprocess.PIPE)

    def close(self):
        self.program.communicate(b"\n")


class Lock(Toy):
    """Each agent must name `depth` cues in a row, and only then are both paid 1. One slip ends the episode."""

    spaces = Cue.spaces

    def __init__(self, depth=12):
        self.length = depth

    def begin(self):
        self.cue, self.slipped = int(self.rng.integers(3)), False

    def observe(self, agent):
        return np.eye(3, dtype=np.float32)[self.cue]

    def pay(self, actions):
        slipped = any(action != self.cue for action in actions.values())
        self.cue, self.slipped = int(self.rng.integers(3)), slipped
        return dict.fromkeys(actions, float(self.t + 1 == self.length and not slipped))

    def present(self):
        return [] if self.slipped else self.agents


class OnlyOnce(Cue):
    def __init__(self):
        if WORLD.setdefault("once", self) is not self:
            raise RuntimeError("the engine cannot be started again")
