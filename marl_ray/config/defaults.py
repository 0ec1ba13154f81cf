"""What each built-in algorithm gets on a task, for a few workers. `recipe.py` scales it for more.

A setting that is not named here has the default of its algorithm's settings class.
"""

from collections.abc import Callable
from typing import Any

from marl_ray.algorithms.a3c import A3c
from marl_ray.algorithms.base import Algorithm
from marl_ray.algorithms.ddpg import Ddpg, Matd3
from marl_ray.algorithms.ppo import Ppo
from marl_ray.algorithms.q_learning import QLearning
from marl_ray.data.spec import Spec

Sections = dict[str, Any]  # the `batch` and `algorithm` sections of a config


def defaults(algorithm: type[Algorithm], spec: Spec, recurrent: bool) -> Sections:
    """A user's algorithm brings its own."""
    family = next((_FAMILIES[base] for base in algorithm.__mro__ if base in _FAMILIES), algorithm.defaults)
    return family(spec, recurrent)


def _ppo(spec: Spec, recurrent: bool) -> Sections:
    batch = _usual_batch(spec, recurrent)
    settings: dict[str, Any] = {}
    if spec.short_horizon:
        settings |= {"gamma": 0.9, "gae_lambda": 0.8}
    if spec.batched:  # the learner is the limit, so batches are larger, and each is used once
        batch = {"envs": 256, "length": 26}
        settings |= {"epochs": 1, "actor_lr": 0.004, "critic_lr": 0.004}
        if spec.short_horizon:  # its gradients are clean enough for long steps
            settings |= {"muon_lr_scale": 8.0, "entropy": 0.03}
    return {"batch": batch, "algorithm": settings}


def _a3c(spec: Spec, recurrent: bool) -> Sections:
    settings: dict[str, Any] = {"central_critic": any(len(team) > 1 for team in spec.teams)}
    if spec.short_horizon:
        settings |= {"gamma": 0.95, "gae_lambda": 0.8}
    if not spec.batched:  # a small batch's gradient is mostly noise
        settings["muon_lr_scale"] = 1.5
    return {"batch": {"envs": 64 if spec.batched else 16, "length": 20}, "algorithm": settings}


def _q_learning(spec: Spec, recurrent: bool) -> Sections:
    settings: dict[str, Any] = {"gamma": 0.9} if spec.short_horizon else {}
    if spec.batched:  # the learner is the limit, so each step is replayed little
        batch = {"envs": 128, "length": 26}
        settings |= {"replay_ratio": 2.0, "lr": 0.002, "sample_size": 64}
        if spec.short_horizon:  # its targets are clean enough for long steps
            settings |= {"muon_lr_scale": 8.0, "target_tau": 0.05}
    else:
        batch = _usual_batch(spec, recurrent)
        settings["target_tau"] = 0.01
        if _has_images(spec):  # with long steps, a CNN learns the replay's noise by heart
            settings |= {"sample_size": 8, "muon_lr_scale": 1.0}
    return {"batch": batch, "algorithm": settings}


def _ddpg(spec: Spec, recurrent: bool) -> Sections:
    settings: dict[str, Any] = {"gamma": 0.95} if spec.short_horizon else {}
    if spec.batched:
        batch = {"envs": 128, "length": 26}
        settings |= {"replay_ratio": 2.0, "target_tau": 0.02}
        if not spec.short_horizon:  # one-step targets would carry a reward back too slowly
            settings |= {"n_step": 8, "sample_size": 20, "replay_size": 150_000}
        elif not recurrent:
            settings |= {"sample_length": 1, "sample_size": 1024}
        if spec.short_horizon and not any(group.choices for group in spec.groups):
            settings["output_penalty"] = 0.01  # with so few gradient steps, a tanh that saturates early stays so
    else:
        batch = _usual_batch(spec, recurrent)
        settings |= {"replay_ratio": 16.0, "target_tau": 0.01}
        if not recurrent:
            settings |= {"sample_length": 1, "sample_size": 64 if _has_images(spec) else 256}
    return {"batch": batch, "algorithm": settings}


def _matd3(spec: Spec, recurrent: bool) -> Sections:
    sections = _ddpg(spec, recurrent)
    sections["algorithm"] |= {"twin_critics": True, "actor_delay": 2, "target_noise": 0.2}
    sections["algorithm"]["target_tau"] *= 2  # its targets move half as often
    return sections


def _usual_batch(spec: Spec, recurrent: bool) -> dict[str, int]:
    return Algorithm.defaults(spec, recurrent)["batch"]


def _has_images(spec: Spec) -> bool:
    return any(group.images for group in spec.groups)


_FAMILIES: dict[type, Callable[[Spec, bool], Sections]] = {
    Ppo: _ppo,
    A3c: _a3c,
    QLearning: _q_learning,
    Ddpg: _ddpg,
    Matd3: _matd3,
}
