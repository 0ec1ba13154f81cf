"""What each built-in algorithm gets on a task, for a few workers. The recipe scales it for more.

Each table has a column for each kind of task, and a task gets a blend of the columns that it lies between. A setting
that is in no table has the default of its algorithm's settings class.

    short     episodes of 25 steps or fewer. From 100 steps on, or with no known length, a task is long.
    batched   copies step in one call, so the learner is the limit: batches are larger, and each is used less.
    robot     continuous actions alone, in a Python env with episodes of 200 steps or more
"""

import math
from collections.abc import Mapping

from marl_ray.data.traits import Task
from marl_ray.support.values import Section, Values

Table = Mapping[str, tuple[float, float, float, float, float]]

# fmt: off
#                          short    long     batched  batched  robot
#                                            short    long
DISCOUNT: Table = {  # at first. It is 1 by the end.
    "gamma_start":        (1.0,     1.0,     0.9,     1.0,     0.99),
}
PPO: Table = {
    "envs":               (64,      64,      256,     128,     16),
    "length":             (16,      32,      26,      26,      64),
    "epochs":             (4,       4,       1,       2,       4),
    "actor_lr":           (0.0015,  0.0015,  0.004,   0.002,   0.0003),
    "critic_lr":          (0.0015,  0.0015,  0.004,   0.002,   0.001),
    "muon_lr_scale":      (4.0,     4.0,     8.0,     4.0,     4.0),
    "gae_lambda":         (0.9,     0.9,     0.95,    0.85,    0.8),
    "entropy":            (0.01,    0.01,    0.03,    0.01,    0.0015),
    # Wide noise learns sooner, but it teaches a gait that suits the noise, and that is never unlearned.
    "initial_deviation":  (0.6,     0.6,     0.6,     0.6,     0.3),
}
MAT: Table = {  # over PPO's, with shorter steps for its deeper policy
    "envs":               (64,      64,      128,     128,     16),
    "actor_lr":           (0.001,   0.001,   0.002,   0.001,   0.0003),
    "critic_lr":          (0.0015,  0.0015,  0.003,   0.002,   0.001),
    "muon_lr_scale":      (4.0,     4.0,     6.0,     4.0,     4.0),
}
A2C: Table = {  # over PPO's, with shorter steps, as no clip holds its policy
    "epochs":             (1,       1,       1,       1,       1),
    "actor_lr":           (0.0015,  0.0015,  0.002,   0.002,   0.0003),
    "muon_lr_scale":      (4.0,     4.0,     4.0,     4.0,     4.0),
}
A3C: Table = {
    "envs":               (16,      16,      64,      64,      16),
    "length":             (20,      20,      20,      20,      20),
    "gae_lambda":         (0.9,     0.9,     0.9,     0.9,     0.9),
    "muon_lr_scale":      (1.5,     1.5,     4.0,     4.0,     1.5),  # a small batch's gradient is mostly noise
}
PQN: Table = {
    "envs":               (64,      64,      128,     128,     64),
    "length":             (16,      16,      26,      26,      16),
    "epochs":             (4,       4,       2,       2,       4),
    "lr":                 (0.001,   0.001,   0.004,   0.002,   0.001),
    "muon_lr_scale":      (4.0,     4.0,     2.0,     4.0,     4.0),
    "td_lambda":          (0.6,     0.6,     0.6,     0.6,     0.6),
}
Q_LEARNING: Table = {
    "envs":               (64,      64,      128,     128,     64),
    "length":             (16,      16,      26,      26,      16),
    "replay_ratio":       (8.0,     8.0,     2.0,     2.0,     8.0),
    "sample_size":        (32,      32,      64,      64,      32),
    "lr":                 (0.001,   0.001,   0.002,   0.002,   0.001),
    "muon_lr_scale":      (8.0,     4.0,     8.0,     4.0,     4.0),
    "target_tau":         (0.03,    0.015,   0.05,    0.02,    0.015),
    "td_lambda":          (0.4,     0.6,     0.6,     0.6,     0.6),
    # A reward that needs the whole team is found only while all still explore.
    "epsilon_share":      (0.4,     0.2,     0.1,     0.1,     0.2),
}
ACTION_CRITICS: Table = {
    "envs":               (64,      64,      128,     128,     8),
    "length":             (16,      16,      26,      26,      16),
    "replay_ratio":       (16.0,    16.0,    2.0,     2.0,     64.0),
    "sample_size":        (256,     256,     768,     768,     256),  # steps
    "n_step":             (1,       1,       1,       4,       1),
    "critic_lr":          (0.002,   0.002,   0.002,   0.002,   0.001),
    "target_tau":         (0.01,    0.01,    0.02,    0.02,    0.01),
}
DDPG: Table = {
    "noise_start":        (0.5,     0.5,     0.5,     0.5,     0.3),
}
SAC: Table = {
    "actor_delay":        (1,       1,       1,       1,       2),
    "target_tau":         (0.01,    0.01,    0.02,    0.02,    0.02),
}
# fmt: on
SHORT, LONG, ROBOTIC = 25, 100, 200  # steps in an episode
GAIT_BUDGETS = (50_000, 400_000)  # between these, PPO's robot column comes in. Under them, the others start sooner.
SURVIVAL_GAMMA = 0.99  # at first, where episodes can end early. With 1, a robot learns to stand still.
# With no discount, a step towards a rare reward is worth hardly more than a step aside, and Q-learning cannot tell them
# apart. So at first a whole episode's wait leaves exp(-HASTE) of a reward.
HASTE, LEAST_GAMMA = 2.0, 0.9
NARROW, WIDE, FEW_INPUTS, FEW_AGENTS = 64, 128, 32, 16
CROWD, RETRY, LONG_SHOT_LAMBDA = 8, 0.5, 0.7  # the costs of later tries would drown what one has earned
BATCH_STEPS, BATCHED_STEPS = 2048, 6656  # about the most in a batch whose sequences are lengthened
LONGEST_LOOK_AHEAD, FEWEST_SEQUENCES = 100, 8
SHORTEST_MEMORY, LONGEST_MEMORY, LONGEST_BATCH, FEWEST_ENVS = 32, 128, 2048, 4


def widths(task: Task) -> list[int]:
    """Of policies and critics. They widen with anything that suggests a harder task, unless a CNN does the work."""
    large = task.has_sets or any(group.reals or group.observation_size > FEW_INPUTS for group in task.groups)
    hard = _between(task.horizon, SHORT, 2 * SHORT) if task.horizon else float(large or task.takes_turns)
    hard = max(hard, large and not task.batched)
    return [NARROW if task.has_images else 16 * round(NARROW * (WIDE / NARROW) ** hard / 16)] * 2


def objective(task: Task, chosen: Section, acts_on_values: bool) -> Values:
    """The episode's own return, unless `chosen`, the user's and the algorithm's settings, name a discount."""
    if "gamma" in chosen:
        return {"episodic": chosen["gamma"] == 1}
    first = min(_blend(DISCOUNT, task)["gamma_start"], SURVIVAL_GAMMA if task.traits.ends_early else 1.0)
    if acts_on_values and task.traits.novelty and task.horizon:
        first = min(first, round(max(LEAST_GAMMA, 1 - HASTE / task.horizon), 5))
    return {"gamma": 1.0, "gamma_start": max(first, _reaching(task)), "episodic": True}


def usual_batch(recurrent: bool) -> dict[str, int]:
    return {"envs": 64, "length": SHORTEST_MEMORY if recurrent else 16}


def ppo_defaults(task: Task, remembers: bool, changes: Table | None = None) -> Values:
    gait = 0.0 if task.traits.delay else _between(task.budget, *GAIT_BUDGETS)  # narrow noise finds no slow stroke
    values = _blend({**PPO, **(changes or {})}, task, gait) | _state_critic(task)
    if task.takes_turns:  # or the players settle on one line of play, and never meet the rest
        values["entropy"] = 0.1
    if task.traits.long_shots:  # or the policy learns their cost first, and never finds out when they pay
        values |= {"retry": RETRY, "gae_lambda": min(values["gae_lambda"], LONG_SHOT_LAMBDA)}
    return _sections(_for_late_rewards(_for_a_crowd(values, task), task), task, remembers)


def a3c_defaults(task: Task, remembers: bool) -> Values:
    values = _blend(A3C, task) | _state_critic(task) | {"central_critic": any(len(team) > 1 for team in task.teams)}
    return _sections(_for_late_rewards(values, task), task, remembers)


def pqn_defaults(task: Task, remembers: bool) -> Values:
    return _sections(_for_late_rewards(_blend(PQN, task), task, "td_lambda"), task, remembers)


def q_learning_defaults(task: Task, remembers: bool) -> Values:
    values = _blend(Q_LEARNING, task) | {"replay_share": 0.1}
    if task.has_images:  # with long steps, a CNN learns the replay's noise by heart
        values |= {"sample_size": 8, "muon_lr_scale": 1.0}
    return _sections(_for_late_rewards(values, task, "td_lambda"), task, remembers)


def ddpg_defaults(task: Task, remembers: bool) -> Values:
    discrete = any(group.choices for group in task.groups)
    # With few gradient steps, or before a CNN tells the cases apart, a tanh or a softmax can saturate for good.
    penalty = {"output_penalty": 0.01} if (task.has_images if discrete else task.batched) else {}
    return _action_critics(task, remembers, _blend(DDPG, task) | penalty)


def matd3_defaults(task: Task, remembers: bool) -> Values:
    sections = ddpg_defaults(task, remembers)
    sections["algorithm"] |= {"twin_critics": True, "actor_delay": 2, "target_noise": 0.2}
    sections["algorithm"]["target_tau"] *= 2  # its targets move half as often
    return sections


def sac_defaults(task: Task, remembers: bool) -> Values:
    values = _blend(SAC, task)
    if task.limits:  # actors that outrun their critics, or the news of their costs, swing about the limit
        values |= {"actor_lr": 0.0003, "envs": max(8, _blend(ACTION_CRITICS, task)["envs"] // 4)}
    return _action_critics(task, remembers, values)


def _action_critics(task: Task, remembers: bool, own: Values) -> Values:
    values = _blend(ACTION_CRITICS, task) | own
    values |= {"critic_hidden": widths(task), "replay_share": 0.5}
    values["whole_joint_action"] = any(len(it.agents) > 1 and not it.interchangeable for it in task.groups)
    if task.has_images:
        values["sample_size"] //= 4
    values["n_step"] = max(values["n_step"], min(task.traits.delay, LONGEST_LOOK_AHEAD))
    if not (remembers or task.batched or task.traits.delay):
        return _sections(values | {"sample_length": 1}, task, remembers)
    # Samples are sequences, which share their look-ahead.
    steps, values["length"] = values.pop("sample_size"), max(values["length"], values["n_step"] + 1)
    sections = _sections(values, task, remembers)
    sections["algorithm"]["sample_size"] = _sequences(steps, sections["batch"]["length"])
    return sections


def _state_critic(task: Task) -> Values:
    """Attention where agents are many, or where their number may vary."""
    varies = task.fresh_ids or any(group.sets.shapes for group in task.groups)
    kind = "attention" if len(task.agents) > FEW_AGENTS or (varies and len(task.agents) > 1) else "flat"
    return {"critic_hidden": widths(task), "critic": "pooled" if _earners(task) > FEW_AGENTS else kind}


def _earners(task: Task) -> int:
    """The teams, and the agents that are in none."""
    return len(task.teams) + len(task.agents) - sum(map(len, task.teams))


def _for_a_crowd(values: Values, task: Task) -> Values:
    """A step holds a sample for each who earns alone, so many of those need fewer steps, and use each less."""
    crowd = max(1.0, _earners(task) / CROWD)
    envs = max(min(values["envs"], FEWEST_SEQUENCES), _power_of_two(values["envs"] / crowd**2))
    return values | {"envs": envs, "epochs": max(1, round(values["epochs"] / crowd))}


def _for_late_rewards(values: Values, task: Task, trace: str = "gae_lambda") -> Values:
    """The trace must reach the reward by itself, or the policy settles before the values have learned of it."""
    return _lengthened(values, task.traits.delay + 1, task) | {trace: max(values[trace], _reaching(task))}


def _reaching(task: Task) -> float:
    """A decay for each step, that leaves most of a late reward."""
    return round(1 - 1 / (4 * task.traits.delay), 5) if task.traits.delay else 0.0


def _sections(values: Values, task: Task, remembers: bool) -> Values:
    if remembers:  # a gradient reaches back no further than a batch does
        values = _lengthened(values, min(LONGEST_MEMORY, max(SHORTEST_MEMORY, (task.horizon or 0) + 1)), task)
    batch = {name: values.pop(name) for name in ("envs", "length")}
    return {"batch": batch, "algorithm": values}


def _lengthened(values: Values, length: int, task: Task) -> Values:
    """With fewer and longer sequences in a batch, and in a sample."""
    length = max(values["length"], min(length, LONGEST_BATCH))
    steps = BATCHED_STEPS if task.batched else BATCH_STEPS
    changes = {"length": length, "envs": max(FEWEST_ENVS, min(values["envs"], _power_of_two(steps / length)))}
    if "sample_size" in values:
        changes["sample_size"] = min(values["sample_size"], _sequences(steps // 2, length))
    return values | changes


def _sequences(steps: int, length: int) -> int:
    return max(FEWEST_SEQUENCES, math.ceil(steps / length))


def _blend(table: Table, task: Task, gait: float = 1.0) -> Values:
    """A geometric mean of the columns, so that doubling an episode or the budget at most doubles a setting."""
    long = _between(task.horizon, SHORT, LONG)
    robot = gait * _between(task.horizon, SHORT, ROBOTIC) * is_continuous(task)
    own = (0, 0, 1 - long, long) if task.batched else (1 - long, long, 0, 0)
    weights, found = [*((1 - robot) * it for it in own), robot], Values()
    for name, columns in table.items():
        value = math.prod(column**weight for column, weight in zip(columns, weights, strict=True))
        whole = _power_of_two(value) if name in ("envs", "n_step") else round(value)
        found[name] = whole if isinstance(columns[0], int) else float(f"{value:.3g}")
    return found


def _between(value: int | None, low: int, high: int) -> float:
    """From 0 at `low` to 1 at `high`, by ratio. What is not known counts as large."""
    return 1.0 if value is None else min(1.0, max(0.0, math.log(value / low) / math.log(high / low)))


def _power_of_two(value: float) -> int:
    return 2 ** round(math.log2(value))


def is_continuous(task: Task) -> bool:
    return not (task.batched or task.has_images or any(group.choices for group in task.groups))
