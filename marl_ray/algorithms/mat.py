"""The multi-agent transformer (Wen et al. 2022): PPO on a policy whose agents choose one after another.

    pi(a | o) = prod_i pi(a_i | every team-mate's observation, a_1 .. a_i-1)

Each factor has its own clipped ratio, and all have the team's advantage. The encoder is the attention of
`model.communication`, and the decoder is in models/sequential.py. A team plays only as a whole, in one place.
"""

from typing import ClassVar

from marl_ray.algorithms.base import with_the_rest_as_one
from marl_ray.algorithms.defaults import MAT, ppo_defaults
from marl_ray.algorithms.ppo import Mappo, PpoSettings
from marl_ray.config.model import ModelSettings
from marl_ray.data.spec import Spec, Teams
from marl_ray.data.traits import Task
from marl_ray.support.errors import InputError
from marl_ray.support.values import Section, Values

MOST_AGENTS = 64  # acting takes one pass of the decoder for each


class Mat(Mappo):
    head = "sequential"
    model_defaults: ClassVar[Section] = {"communication": "attention", "layer_norm": True}
    self_play = False

    @classmethod
    def defaults(cls, task: Task, remembers: bool) -> Values:
        return ppo_defaults(task, remembers, MAT)

    @classmethod
    def teams(cls, spec: Spec) -> Teams:
        return with_the_rest_as_one(spec)

    @classmethod
    def check_model(cls, name: str, model: ModelSettings) -> None:
        if not all(it.share_weights for it in model.all):
            raise InputError(f"{name} is one transformer for all agents, so model.share_weights cannot be false.")
        if model.communication == "none":
            raise InputError(f"{name}'s agents attend to each other, so model.communication cannot be none.")

    @classmethod
    def check(cls, name: str, spec: Spec, settings: PpoSettings, batch_envs: int) -> None:
        super().check(name, spec, settings, batch_envs)
        if all(len(team) < 2 for team in spec.teams):
            raise InputError(
                f"{name} orders the choices within a team, but no agent has a team-mate. Try --algo mappo."
            )
        if len(spec.agents) > MOST_AGENTS:
            raise InputError(
                f"{name}'s agents choose one after another, and {len(spec.agents)} are more than its limit of "
                f"{MOST_AGENTS}. Try --algo mappo with --set model.communication=attention."
            )
