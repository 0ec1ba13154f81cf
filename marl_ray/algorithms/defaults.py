"""What each built-in algorithm gets on a task, for a few workers. The recipe scales it for more.

A setting that is not named here has the default of its algorithm's settings class.
"""

from typing import Any

from marl_ray.data.spec import Spec

Sections = dict[str, Any]  # the `batch` and `algorithm` sections of a config


def usual_batch(recurrent: bool) -> dict[str, int]:
    return {"envs": 64, "length": 32 if recurrent else 16}


def ppo_defaults(spec: Spec, recurrent: bool) -> Sections:
    batch = usual_batch(recurrent)
    settings: dict[str, Any] = {}
    if spec.short_horizon:
        settings |= {"gamma": 0.9, "gae_lambda": 0.8}
    if spec.batched:  # the learner is the limit, so batches are larger, and each is used once
        batch = {"envs": 256, "length": 26}
        settings |= {"epochs": 1, "actor_lr": 0.004, "critic_lr": 0.004}
        if spec.short_horizon:  # its gradients are clean enough for long steps
            settings |= {"muon_lr_scale": 8.0, "entropy": 0.03}
    return {"batch": batch, "algorithm": settings}


def a3c_defaults(spec: Spec, recurrent: bool) -> Sections:
    settings: dict[str, Any] = {"central_critic": any(len(team) > 1 for team in spec.teams)}
    if spec.short_horizon:
        settings |= {"gamma": 0.95, "gae_lambda": 0.8}
    if not spec.batched:  # a small batch's gradient is mostly noise
        settings["muon_lr_scale"] = 1.5
    return {"batch": {"envs": 64 if spec.batched else 16, "length": 20}, "algorithm": settings}


def q_learning_defaults(spec: Spec, recurrent: bool) -> Sections:
    settings: dict[str, Any] = {"gamma": 0.9} if spec.short_horizon else {}
    if spec.batched:  # the learner is the limit, so each step is replayed little
        batch = {"envs": 128, "length": 26}
        settings |= {"replay_ratio": 2.0, "lr": 0.002, "sample_size": 64}
        if spec.short_horizon:  # its targets are clean enough for long steps
            settings |= {"muon_lr_scale": 8.0, "target_tau": 0.05}
    else:
        batch = usual_batch(recurrent)
        settings["target_tau"] = 0.01
        if spec.has_images:  # with long steps, a CNN learns the replay's noise by heart
            settings |= {"sample_size": 8, "muon_lr_scale": 1.0}
    return {"batch": batch, "algorithm": settings}


def ddpg_defaults(spec: Spec, recurrent: bool) -> Sections:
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
        batch = usual_batch(recurrent)
        settings |= {"replay_ratio": 16.0, "target_tau": 0.01}
        if not recurrent:
            settings |= {"sample_length": 1, "sample_size": 64 if spec.has_images else 256}
    return {"batch": batch, "algorithm": settings}


def matd3_defaults(spec: Spec, recurrent: bool) -> Sections:
    sections = ddpg_defaults(spec, recurrent)
    sections["algorithm"] |= {"twin_critics": True, "actor_delay": 2, "target_noise": 0.2}
    sections["algorithm"]["target_tau"] *= 2  # its targets move half as often
    return sections
