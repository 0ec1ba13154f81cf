"""Asynchronous multi-agent reinforcement learning on Ray. The names in `__all__` are the public Python surface."""

import os
from importlib import import_module
from typing import Any

# Torch reads this as it loads. By default its threads spin for milliseconds while they wait for each other, which makes
# a learner ten or more times slower where another process wants one of its cores.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
# Each array over 32 MiB gets fresh pages. Small ones can cost a third of an update. Torch warns if there are no others.
if os.access("/sys/kernel/mm/transparent_hugepage", os.F_OK):
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
# For some products on a GPU, torch would otherwise build a kernel with a C compiler, which Ray's image may lack.
os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")
# Or JAX takes three quarters of the learner's GPU, as soon as an env's module makes its first array.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# Imported on first use: `--help` should not wait for torch, and `load_policy` should never bring in Ray.
_HOMES = {
    "Config": "marl_ray.config.schema",
    "Trainer": "marl_ray.runtime.trainer",
    "load_policy": "marl_ray.policy",
    "parallel_env": "marl_ray.envs.as_pettingzoo",
    "InputError": "marl_ray.support.errors",
    "RunError": "marl_ray.support.errors",
    "BatchedEnv": "marl_ray.envs.base",
    "TensorEnv": "marl_ray.envs.base",
    "Spec": "marl_ray.data.spec",
    "Group": "marl_ray.data.spec",
    "Status": "marl_ray.data.status",
    "ModelShapes": "marl_ray.models.custom",
    "ModelInputs": "marl_ray.models.custom",
    "ModelOutputs": "marl_ray.models.custom",
    "Mappo": "marl_ray.algorithms.ppo",
    "Ippo": "marl_ray.algorithms.ppo",
    "Qmix": "marl_ray.algorithms.q_learning",
    "Vdn": "marl_ray.algorithms.q_learning",
    "Maddpg": "marl_ray.algorithms.ddpg",
    "Masac": "marl_ray.algorithms.sac",
    "OnPolicy": "marl_ray.algorithms.base",
    "OffPolicy": "marl_ray.algorithms.off_policy",
    "Settings": "marl_ray.support.settings",
    "ReplaySettings": "marl_ray.algorithms.off_policy",
    "Optimiser": "marl_ray.optim.optimiser",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'marl_ray' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
