"""One task through each API: two agents name what they see, until a time limit that they cannot see."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from pettingzoo import ParallelEnv

AGENTS, SEEN, ACTED = ("agent_0", "agent_1"), Box(0, 1, (3,)), Discrete(3)


class Task:
    max_cycles = 12

    def start(self, seed):
        self.rng, self.t = np.random.default_rng(seed), 0
        return self.look()

    def look(self):
        self.shown = dict(zip(AGENTS, self.rng.integers(3, size=2), strict=True))
        return {agent: np.eye(3, dtype=np.float32)[it] for agent, it in self.shown.items()}

    def move(self, actions):
        self.t += 1
        rewards = {agent: float(actions[agent] == self.shown[agent]) for agent in AGENTS}
        return self.look(), rewards, self.t == self.max_cycles


class Zoo(Task, ParallelEnv):
    possible_agents, metadata = list(AGENTS), {}

    def observation_space(self, agent):
        return SEEN

    def action_space(self, agent):
        return ACTED

    def reset(self, seed=None, options=None):
        self.agents = list(AGENTS)
        return self.start(seed), {agent: {} for agent in AGENTS}

    def step(self, actions):
        seen, rewards, late = self.move(actions)
        self.agents = [] if late else self.agents
        return seen, rewards, dict.fromkeys(AGENTS, False), dict.fromkeys(AGENTS, late), {it: {} for it in AGENTS}


def BlackDeath():
    from supersuit import black_death_v3

    return black_death_v3(Zoo())


class Tuples(Task, gymnasium.Env):
    observation_space, action_space = Tuple([SEEN] * 2), Tuple([ACTED] * 2)

    def reset(self, seed=None, options=None):
        return tuple(self.start(seed).values()), {}

    def step(self, actions):
        seen, rewards, late = self.move(dict(zip(AGENTS, actions, strict=True)))
        return tuple(seen.values()), list(rewards.values()), False, late, {}


class Dicts(Task, gymnasium.Env):
    observation_space, action_space = Dict(dict.fromkeys(AGENTS, SEEN)), Dict(dict.fromkeys(AGENTS, ACTED))

    def __init__(self, one_reward=False):
        self.one_reward = one_reward

    def reset(self, seed=None, options=None):
        return self.start(seed), {}

    def step(self, actions):
        seen, rewards, late = self.move(actions)
        return seen, sum(rewards.values()) if self.one_reward else rewards, False, late, {}


def Rllib(config):
    from ray.rllib.env.multi_agent_env import MultiAgentEnv

    class Env(Task, MultiAgentEnv):
        possible_agents, observation_space, action_space = AGENTS, SEEN, ACTED

        def reset(self, *, seed=None, options=None):
            return self.start(seed), {}

        def step(self, actions):
            seen, rewards, late = self.move(actions)
            return seen, rewards, {"__all__": False}, {"__all__": late}, {}

    return Env()
