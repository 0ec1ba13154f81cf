"""What the toys share. They import it as a module that lies beside them, as a user's env would."""

import gc

import numpy as np
from pettingzoo import ParallelEnv


class Toy(ParallelEnv):
    """Subclasses give `spaces`, `begin`, `observe` and `pay`. Everyone terminates after `length` steps."""

    metadata = {"name": "toy"}  # noqa: RUF012
    length = 10
    rng = np.random.default_rng(0)

    @property
    def possible_agents(self):
        return list(self.spaces)

    def observation_space(self, agent):
        return self.spaces[agent][0]

    def action_space(self, agent):
        return self.spaces[agent][1]

    def reset(self, seed=None, options=None):
        assert gc.isenabled()  # it is paused while a process starts
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.t, self.agents = 0, self.possible_agents
        self.begin()
        return self.report(self.agents)

    def step(self, actions):
        assert set(actions) == set(self.agents)
        for agent, action in actions.items():
            assert self.action_space(agent).contains(action), (agent, action)
        rewards = self.pay(actions)
        self.t += 1
        before, self.agents = self.agents, self.present() if self.t < self.length else []
        everyone = list(dict.fromkeys(before + self.agents))
        observations, infos = self.report(everyone)
        terminated = {agent: agent not in self.agents for agent in everyone}
        rewards = {agent: rewards.get(agent, 0.0) for agent in everyone}
        return observations, rewards, terminated, dict.fromkeys(everyone, False), infos

    def report(self, agents):
        return {agent: self.observe(agent) for agent in agents}, {agent: self.info(agent) for agent in agents}

    def begin(self):
        pass

    def present(self):
        return self.possible_agents

    def info(self, agent):
        return {}
