"""What each built-in algorithm gets on a task, for a few workers. The recipe scales it for more, and for the budget.

A setting that is not named here has the default of its algorithm's settings class.
"""

import math
from typing import Any

from marl_ray.data.spec import Spec

Sections = dict[str, Any]  # the `batch` and `algorithm` sections of a config
NARROW, WIDE = [64, 64], [128, 128]
SHORTEST_HORIZON, FEW_INPUTS, FEW_AGENTS = 25, 32, 16
# Under these budgets, defaults that start sooner do better than those that go further.
REUSE_STEPS, LONG_STEPS, GAIT_STEPS = 30_000, 100_000, 200_000


def gamma(spec: Spec) -> float:
    """The objective belongs to the task, so every algorithm has this one."""
    return 0.9 if _very_short(spec) else 0.95 if spec.short_horizon else 0.99


def widths(spec: Spec) -> list[int]:
    """Of policies and critics. They are wide where anything suggests a harder task, unless a CNN does the work."""
    if _very_short(spec) or spec.has_images:
        return NARROW
    large = spec.has_sets or any(group.reals or group.observation_size > FEW_INPUTS for group in spec.groups)
    return WIDE if large or spec.horizon or spec.turn_based else NARROW


def _very_short(spec: Spec) -> bool:
    return spec.horizon is not None and spec.horizon <= SHORTEST_HORIZON


def _like_a_robot(spec: Spec) -> bool:
    """Only continuous actions, in a Python env whose episodes may be long."""
    return not (spec.batched or spec.short_horizon or spec.has_images or any(group.choices for group in spec.groups))


def _critic(spec: Spec) -> dict[str, Any]:
    """Attention where agents are many, or where their number may vary."""
    varies = spec.fresh_ids or any(group.sets.shapes for group in spec.groups)
    kind = "attention" if len(spec.agents) > FEW_AGENTS or (varies and len(spec.agents) > 1) else "flat"
    return {"critic_hidden": widths(spec), "critic": kind}


def usual_batch(recurrent: bool) -> dict[str, int]:
    return {"envs": 64, "length": 32 if recurrent else 16}


def ppo_defaults(spec: Spec, recurrent: bool) -> Sections:
    batch = usual_batch(recurrent)
    if widths(spec) == WIDE and (spec.budget or math.inf) >= LONG_STEPS:
        batch["length"] = 32
    settings: dict[str, Any] = {"gamma": gamma(spec), **_critic(spec)}
    if spec.short_horizon:
        settings["gae_lambda"] = 0.8
    if spec.turn_based:  # or the players settle on one line of play, and never meet the rest
        settings["entropy"] = 0.1
    if _like_a_robot(spec) and (spec.budget or math.inf) >= GAIT_STEPS:
        # Wide noise learns sooner, but it teaches a gait that suits the noise, and that is never unlearned.
        batch = {"envs": 16, "length": 64}
        settings |= {
            "initial_deviation": 0.3,
            "entropy": 0.0,
            "gae_lambda": 0.8,
            "actor_lr": 0.0003,
            "critic_lr": 0.001,
        }
    elif spec.batched and spec.short_horizon:  # the learner is the limit, so batches are larger, and each is used once
        batch = {"envs": 256, "length": 26}
        settings |= {"epochs": 1, "actor_lr": 0.004, "critic_lr": 0.004, "muon_lr_scale": 8.0, "entropy": 0.03}
    elif spec.batched:
        batch = {"envs": 128, "length": 26}
        settings |= {"epochs": 2, "actor_lr": 0.002, "critic_lr": 0.002, "gae_lambda": 0.8}
    return {"batch": batch, "algorithm": settings}


def self_play_defaults(spec: Spec) -> Sections:
    """Over PPO's. Policies circle around a mixed strategy, unless a magnet, entropy and short steps damp that."""
    settings: dict[str, Any]
    rates = {"gae_lambda": 0.95, "actor_lr": 0.001}
    if spec.perfect_information:  # best play needs no chance, but learning it needs varied games
        settings, rates = {"entropy": 0.2, "anneal_entropy": True}, {"gae_lambda": 0.5, "actor_lr": 0.003}
    elif spec.batched and not spec.turn_based and spec.horizon != 1:  # as in a chase, where skill counts for more
        settings = {"magnet": 0.05, "magnet_updates": 20}
    else:
        settings = {"magnet": 0.3, "magnet_updates": 60}
        if any(group.choices for group in spec.groups):
            settings["entropy"] = 0.05
    if spec.batched or _like_a_robot(spec):
        return {"algorithm": settings}
    return {"batch": {"envs": 128, "length": 32}, "algorithm": settings | rates | {"epochs": 2}}


def mat_defaults(spec: Spec, recurrent: bool) -> Sections:
    """PPO's, with shorter steps for its deeper policy."""
    sections = ppo_defaults(spec, recurrent)
    if spec.batched and spec.short_horizon:
        sections["batch"]["envs"] = 128
        sections["algorithm"] |= {"actor_lr": 0.002, "critic_lr": 0.003, "muon_lr_scale": 6.0}
    elif not _like_a_robot(spec):
        sections["algorithm"]["actor_lr"] = 0.001
    return sections


def pqn_defaults(spec: Spec, recurrent: bool) -> Sections:
    settings: dict[str, Any] = {"gamma": gamma(spec)}
    batch = usual_batch(recurrent)
    if spec.batched:
        batch = {"envs": 128, "length": 26}
        settings |= {"epochs": 2, "lr": 0.002}
        if spec.short_horizon:  # longer steps for the outputs and the gains, and the same for Muon's layers
            settings |= {"lr": 0.004, "muon_lr_scale": 2.0}
    return {"batch": batch, "algorithm": settings}


def a3c_defaults(spec: Spec, recurrent: bool) -> Sections:
    settings: dict[str, Any] = {"gamma": gamma(spec), **_critic(spec)}
    settings["central_critic"] = any(len(team) > 1 for team in spec.teams)
    if spec.short_horizon:
        settings["gae_lambda"] = 0.8
    if not spec.batched:  # a small batch's gradient is mostly noise
        settings["muon_lr_scale"] = 1.5
    return {"batch": {"envs": 64 if spec.batched else 16, "length": 20}, "algorithm": settings}


def q_learning_defaults(spec: Spec, recurrent: bool) -> Sections:
    settings: dict[str, Any] = {"gamma": gamma(spec)}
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
        elif spec.short_horizon:  # a reward that needs the whole team is found only while all still explore
            settings |= {"muon_lr_scale": 8.0, "target_tau": 0.03, "td_lambda": 0.4, "epsilon_share": 0.4}
    return {"batch": batch, "algorithm": settings}


def ddpg_defaults(spec: Spec, recurrent: bool) -> Sections:
    settings: dict[str, Any] = {"gamma": gamma(spec), "critic_hidden": widths(spec)}
    settings["whole_joint_action"] = any(len(it.agents) > 1 and not it.interchangeable for it in spec.groups)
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
        if spec.has_images and any(group.choices for group in spec.groups):
            settings["output_penalty"] = 0.01  # or a softmax can saturate before the CNN tells the cases apart
        if _like_a_robot(spec) and (spec.horizon or (spec.budget or math.inf) >= REUSE_STEPS):
            # Few envs, so that each plays many episodes, and a gradient step for every 4 steps.
            batch["envs"] = 8
            settings |= {"replay_ratio": 64.0, "critic_lr": 0.001, "noise_start": 0.3}
    return {"batch": batch, "algorithm": settings}


def matd3_defaults(spec: Spec, recurrent: bool) -> Sections:
    sections = ddpg_defaults(spec, recurrent)
    sections["algorithm"] |= {"twin_critics": True, "actor_delay": 2, "target_noise": 0.2}
    sections["algorithm"]["target_tau"] *= 2  # its targets move half as often
    return sections


def sac_defaults(spec: Spec, recurrent: bool) -> Sections:
    """Those of DDPG that it has too, or on a robot MATD3's, whose actors move half as often."""
    sections = (matd3_defaults if _like_a_robot(spec) else ddpg_defaults)(spec, recurrent)
    for name in ("twin_critics", "target_noise", "noise_start", "output_penalty"):
        sections["algorithm"].pop(name, None)
    return sections
