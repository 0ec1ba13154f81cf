"""A family of tasks for property tests. Every action and every observation shows in the score."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Sequence
from pettingzoo import AECEnv
from toy_base import Toy


class Crew(Toy):
    """Three team-mates. Of one that has died, the env shows a `last` observation, `none`, or one at `every` step."""

    length, metadata = 6, {"teams": [["hand_0", "hand_1", "hand_2"]]}

    def __init__(self, deaths=None, masks=None, sets=False):
        seen = Dict(own=Box(-1, 1, (3,)), near=Sequence(Box(-1, 1, (2,)), stack=True)) if sets else Box(-1, 1, (3,))
        self.spaces = dict.fromkeys(self.metadata["teams"][0], (seen, Discrete(4)))
        self.deaths, self.masks, self.sets = deaths, masks, sets

    def begin(self):
        self.lives = dict(zip(self.spaces, [*self.rng.integers(1, 6, size=2), 6], strict=True))
        self.legal = {}

    def present(self):
        return [agent for agent in self.spaces if not self.deaths or self.t < self.lives[agent]]

    def report(self, agents):
        return super().report({"none": self.agents, "every": self.possible_agents}.get(self.deaths, agents))

    def observe(self, agent):
        own, near = self.rng.uniform(-1, 1, 3), self.rng.uniform(-1, 1, (self.rng.integers(4), 2))
        return {"own": np.float32(own), "near": np.float32(near)} if self.sets else np.float32(own)

    def info(self, agent):
        self.legal[agent] = legal = (self.rng.random(4) < 0.7) | (np.arange(4) == self.t % 4) | (not self.masks)
        forms = {"ones": legal.astype(np.int8), "added": np.where(legal, 0, -np.inf)}
        return {"action_mask": forms[self.masks]} if self.masks else {}

    def pay(self, actions):
        assert all(self.legal[agent][action] for agent, action in actions.items())
        return {agent: action * self.rng.random() for agent, action in actions.items()}


class InTurn(AECEnv):
    """The same crew, of whom one moves at a time."""

    metadata, possible_agents = Crew.metadata, Crew.metadata["teams"][0]

    def __init__(self, **options):
        self.crew = Crew(**options)
        self.observation_space, self.action_space = self.crew.observation_space, self.crew.action_space

    def reset(self, seed=None, options=None):
        self.seen, self.infos = self.crew.reset(seed)
        self.agents, self.agent_selection, self.moves = list(self.possible_agents), "hand_0", {}
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0.0), dict.fromkeys(self.agents, 0.0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)

    def observe(self, agent):
        return self.seen.get(agent)

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        self.moves[self.agent_selection], self.rewards = action, dict.fromkeys(self.agents, 0.0)
        if len(self.moves) == len(self.agents):
            seen, self.rewards, self.terminations, _, infos = self.crew.step(self.moves)
            self.seen, self.infos, self.moves = self.seen | seen, {it: infos.get(it, {}) for it in self.agents}, {}
            self.terminations = {agent: self.terminations[agent] for agent in self.agents}
            self.rewards = {agent: self.rewards[agent] for agent in self.agents}
        self.agent_selection = next((it for it in self.crew.agents if it not in self.moves), self.agents[0])
        return self._deads_step_first()
