"""Tells what kind of env a factory made, and gives it PettingZoo's parallel API."""

from collections.abc import Callable

import gymnasium
from pettingzoo import AECEnv
from pettingzoo.utils.conversions import aec_to_parallel

from marl_ray.envs.adapters.gym import GymShim
from marl_ray.envs.adapters.rllib import RllibShim
from marl_ray.envs.adapters.smac import SmacShim
from marl_ray.envs.adapters.turns import TurnsShim
from marl_ray.envs.api import Foreign, ParallelApi
from marl_ray.support.errors import InputError


def as_parallel(env: Foreign, name: str, wrap: Callable[[Foreign], Foreign], split_tuples: bool | None) -> ParallelApi:
    """`wrap` applies the user's wrappers to a PettingZoo env."""
    if isinstance(env, AECEnv):
        simultaneous = getattr(env, "metadata", {}).get("is_parallelizable")
        return wrap(aec_to_parallel(env)) if simultaneous else TurnsShim(wrap(env))
    for inner in (env, env.unwrapped) if isinstance(env, gymnasium.Env) else (env,):
        if all(hasattr(inner, method) for method in ("get_obs", "get_state", "get_avail_actions")):
            return wrap(SmacShim(env, inner))
    if isinstance(env, gymnasium.Env):
        # By its methods, because importing RLlib to ask would take seconds.
        return wrap(RllibShim(env) if hasattr(env.unwrapped, "get_observation_space") else GymShim(env, split_tuples))
    if callable(getattr(env, "observation_space", None)):
        return wrap(env)
    raise InputError(f"{name} made a {type(env).__name__}, which is no PettingZoo, RLlib, Gymnasium or SMAC env.")
