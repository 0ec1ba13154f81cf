"""RLlib's MultiAgentEnv, in which an agent acts at the steps where it is given an observation."""

from typing import Any

from gymnasium import spaces

from marl_ray.data.spec import AgentId
from marl_ray.envs.adapters.shim import Shim
from marl_ray.envs.api import Action, Foreign

ALL = "__all__"


class RllibShim(Shim):
    turn_based = True

    def __init__(self, env: Foreign) -> None:
        inner = env.unwrapped
        by_agent = inner.observation_spaces
        agents = inner.possible_agents or inner.agents or by_agent or sorted(getattr(inner, "_agent_ids", ()), key=str)
        if not agents and isinstance(inner.action_space, spaces.Dict):
            agents = inner.action_space.keys()
        super().__init__(env, {it: (inner.get_observation_space(it), inner.get_action_space(it)) for it in agents})

    def observation_space(self, agent: AgentId) -> spaces.Space:
        return self._spaces[agent][0] if agent in self._spaces else self.env.unwrapped.get_observation_space(agent)

    def action_space(self, agent: AgentId) -> spaces.Space:
        return self._spaces[agent][1] if agent in self._spaces else self.env.unwrapped.get_action_space(agent)

    def reset(self, seed: int | None = None, options: object = None) -> tuple[dict, dict]:
        observations, infos = self.env.reset(seed=seed)
        self.agents, self.waiting = list(observations), set()
        return observations, infos

    def step(self, actions: dict[AgentId, Action]) -> tuple[dict, ...]:
        observations, rewards, *flags, infos = self.env.step(actions)
        agents = list(dict.fromkeys([*self.agents, *observations]))
        ends = {agent: end_of(agent, *flags) for agent in agents}
        terminated, truncated = ({agent: end[index] for agent, end in ends.items()} for index in range(2))
        self.agents = [agent for agent in agents if not terminated[agent] and not truncated[agent]]
        self.waiting = {agent for agent in agents if agent not in observations}
        return observations, rewards, terminated, truncated, infos


def end_of(agent: AgentId, terminated: Any, truncated: Any) -> tuple[bool, bool]:
    """An agent's own flags come first. Envs set terminated's `__all__` at any end, so beside truncated's it yields."""
    if terminated.get(agent) or truncated.get(agent):
        return bool(terminated.get(agent)), bool(truncated.get(agent))
    return bool(terminated.get(ALL) and not truncated.get(ALL)), bool(truncated.get(ALL))
