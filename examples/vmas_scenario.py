"""A VMAS scenario of your own: marl-ray train --env vmas:examples/vmas_scenario.py:Gather"""

import torch
from vmas.simulator.core import Agent, Landmark, World
from vmas.simulator.scenario import BaseScenario


class Gather(BaseScenario):
    """Agents start apart, and each loses a tenth of its distance from the flag at every step."""

    def make_world(self, batch_dim, device, agents=3):
        world = World(batch_dim, device)
        for index in range(agents):
            world.add_agent(Agent(f"agent_{index}", collide=False))
        self.flag = Landmark("flag", collide=False)
        world.add_landmark(self.flag)
        return world

    def reset_world_at(self, env_index=None):
        shape = (self.world.batch_dim, 2) if env_index is None else (2,)
        for entity in self.world.entities:
            entity.set_pos(torch.empty(shape).uniform_(-1, 1), batch_index=env_index)

    def observation(self, agent):
        return torch.cat([self.flag.state.pos - agent.state.pos, agent.state.vel], -1)

    def reward(self, agent):
        return -0.1 * torch.linalg.vector_norm(self.flag.state.pos - agent.state.pos, dim=-1)
