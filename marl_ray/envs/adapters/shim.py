"""What the envs of other APIs share once they have PettingZoo's parallel one."""

from collections.abc import Iterator, Mapping, Set
from numbers import Integral
from typing import Any

from gymnasium import spaces
from pettingzoo import ParallelEnv

from marl_ray.data.spec import AgentId
from marl_ray.envs.api import Foreign

NOTES = "marl_ray_notes"  # in `metadata`, which wrappers pass on


def has_state(env: Foreign) -> bool:
    """Envs that follow PettingZoo's tutorial keep data in an attribute `state`, which hides the method."""
    method = getattr(env, "state", None)
    return callable(method) and callable(getattr(getattr(env, "unwrapped", env), "state", method))


def layers(env: Foreign) -> Iterator[Any]:
    """An env, and each one that it wraps."""
    seen: list[Any] = []
    while env is not None and not any(env is it for it in seen):
        seen.append(env)
        yield env
        own = getattr(env, "__dict__", {})
        env = own.get("env", own.get("aec_env"))


def declared_horizon(env: Foreign) -> int | None:
    """The most steps in an episode, under the names that PettingZoo, Gymnasium's TimeLimit and SMAC give it."""
    owners = [it for layer in layers(env) for it in (layer, getattr(layer, "unwrapped", None))]
    limits = [
        getattr(it, name, None) for it in owners for name in ("max_cycles", "_max_episode_steps", "episode_limit")
    ]
    return min((int(it) for it in limits if isinstance(it, Integral) and int(it) > 0), default=None)


class Shim(ParallelEnv):
    """It adds turns to that API: agents in `waiting` are alive, take no action, and need no new observation."""

    turn_based = False
    divides_reward = False  # whether it has shared out one reward for the team
    waiting: Set[AgentId] = frozenset()

    def __init__(self, env: Foreign, agents: Mapping[AgentId, tuple[spaces.Space, spaces.Space]]) -> None:
        self.env, self._spaces = env, agents
        self.possible_agents, self.agents = list(agents), list[AgentId]()
        self.metadata = {"name": type(env).__name__, **getattr(env, "metadata", {})}
        self.render_mode = getattr(env, "render_mode", None)

    def observation_space(self, agent: AgentId) -> spaces.Space:
        return self._spaces[agent][0]

    def action_space(self, agent: AgentId) -> spaces.Space:
        return self._spaces[agent][1]

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def _everyone(self, observations: Any, rewards: Any, terminated: Any, truncated: Any, infos: Any) -> tuple:
        """A step of an env whose agents all last as long as its episode, from a sequence of each."""
        self.agents = [] if terminated or truncated else self.possible_agents
        columns = (observations, rewards, *([bool(it)] * len(self._spaces) for it in (terminated, truncated)), infos)
        return tuple(dict(zip(self.possible_agents, column, strict=False)) for column in columns)
