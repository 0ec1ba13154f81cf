"""An env that stands in for a slow simulator. It sleeps, so that a few cores can stand in for many."""

import time

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv

CUES, ANSWERS, LENGTH = 48, 12, 10


class Sleepy(ParallelEnv):
    """Each of two agents earns 1 a step for the right answer to its cue. Random play scores 1.7, and the best is 20."""

    possible_agents = ("agent_0", "agent_1")
    metadata = {"name": "sleepy"}  # noqa: RUF012

    def __init__(self, sleep: float = 0.02) -> None:
        self._sleep, self._rng = sleep, np.random.default_rng()
        self._pictures = np.eye(CUES, dtype=np.float32)

    def observation_space(self, agent):
        return Box(0, 1, (CUES,))

    def action_space(self, agent):
        return Discrete(ANSWERS)

    def reset(self, seed=None, options=None):
        self._rng = self._rng if seed is None else np.random.default_rng(seed)
        self.agents, self._t = list(self.possible_agents), 0
        self._cues = self._rng.integers(CUES, size=(LENGTH + 1, 2)).tolist()
        return self._observe(), {}

    def step(self, actions):
        time.sleep(self._sleep)
        cues = zip(self.possible_agents, self._cues[self._t], strict=True)
        rewards = {agent: float(actions[agent] == cue % ANSWERS) for agent, cue in cues}
        self._t += 1
        self.agents = self.agents if self._t < LENGTH else []
        return self._observe(), rewards, dict.fromkeys(rewards, not self.agents), dict.fromkeys(rewards, False), {}

    def _observe(self):
        return {
            agent: self._pictures[cue] for agent, cue in zip(self.possible_agents, self._cues[self._t], strict=True)
        }
