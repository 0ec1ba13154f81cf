"""SuperSuit's `black_death_v3` notices an end one step late, and then reports it as both an end and a time limit."""

from pettingzoo.utils.wrappers import BaseParallelWrapper

from marl_ray.envs.adapters.shim import layers
from marl_ray.envs.api import Foreign


class TrueEnd(BaseParallelWrapper):
    """It lies just inside that wrapper. It sets both flags at the end, which is what that looks for."""

    cut_short = False  # whether the env's latest step was a time limit

    def step(self, actions: dict) -> tuple[dict, ...]:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        self.cut_short = any(late and not terminated.get(agent) for agent, late in truncated.items())
        if not self.env.agents:
            terminated = truncated = dict.fromkeys(terminated, True)
        return observations, rewards, terminated, truncated, infos


def watch_black_death(env: Foreign) -> TrueEnd | None:
    for layer in layers(env):
        if type(layer).__name__ == "black_death_par":
            layer.env = TrueEnd(layer.env)
            return layer.env
    return None
