"""PettingZoo's turn-based (AEC) envs. One step is one agent's move."""

from typing import Any

from gymnasium import spaces

from marl_ray.data.spec import AgentId
from marl_ray.envs.adapters.shim import Shim, has_state
from marl_ray.envs.api import Action, Foreign


class TurnsShim(Shim):
    """A reward that arrives on another's turn lands on a waiting row, through which it flows back to the last move."""

    turn_based = True

    def __init__(self, env: Foreign) -> None:
        if not hasattr(env, "possible_agents"):
            env.reset(seed=0)
        agents = getattr(env, "possible_agents", ())
        super().__init__(env, {agent: (env.observation_space(agent), env.action_space(agent)) for agent in agents})
        if hasattr(env, "state_space"):
            self.state_space = env.state_space

    def observation_space(self, agent: AgentId) -> spaces.Space:
        return self._spaces[agent][0] if agent in self._spaces else self.env.observation_space(agent)

    def action_space(self, agent: AgentId) -> spaces.Space:
        return self._spaces[agent][1] if agent in self._spaces else self.env.action_space(agent)

    def reset(self, seed: int | None = None, options: object = None) -> tuple[dict, dict]:
        self.env.reset(seed=seed)
        observations, *_, infos = self._report()
        return observations, infos

    def step(self, actions: dict[AgentId, Action]) -> tuple[dict, ...]:
        self.env.step(actions[self.env.agent_selection])
        return self._report()

    def state(self) -> Any:
        return self.env.state() if has_state(self.env) else None

    def _report(self) -> tuple[dict, ...]:
        env = self.env
        observations = {agent: seen for agent in env.agents if (seen := env.observe(agent)) is not None}
        report = (observations, *map(dict, (env.rewards, env.terminations, env.truncations, env.infos)))
        others = set(env.agents) - {env.agent_selection}
        while env.agents and (env.terminations[env.agent_selection] or env.truncations[env.agent_selection]):
            env.step(None)  # the API's way to let a finished agent go
        self.agents = list(env.agents)
        self.waiting = set(self.agents) - {env.agent_selection} if self.agents else others  # at a time limit too
        return report
