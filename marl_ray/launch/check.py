"""The third step of a launch: whether it all fits together, found by trying the networks and sizing the arrays."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from marl_ray.algorithms.base import Algorithm
from marl_ray.algorithms.parts import plan_algorithm
from marl_ray.algorithms.plan import AlgorithmPlan
from marl_ray.algorithms.registry import ALGORITHMS
from marl_ray.buffers.base import BufferPlan
from marl_ray.config.schema import Config
from marl_ray.data.episodes import join_episodes, scores
from marl_ray.data.spec import Spec
from marl_ray.data.trajectory import TrajectoryShape, row_bytes
from marl_ray.launch.replay import Needs
from marl_ray.launch.resolve import Resolved
from marl_ray.launch.sources import SOURCES
from marl_ray.logs.dataset import index_of
from marl_ray.models.copying import blueprints
from marl_ray.models.numpy_actor import Blueprint
from marl_ray.rollout.players import Entrant, ready_to_send
from marl_ray.support.errors import InputError
from marl_ray.support.machine import memory

MAX_BATCH_BYTES = 4 * 2**30
BYTES_PER_WEIGHT = 32  # with its gradient and momentum, and copies to undo an update, to save and to send


@dataclass(frozen=True)
class Checked:
    resolved: Resolved
    algorithm: AlgorithmPlan
    buffer: BufferPlan
    blueprints: tuple[Blueprint, ...]  # empty if workers must act through torch
    opponents: tuple[Entrant, ...]
    baselines: tuple[Entrant, ...]
    teacher: Entrant | None


def check(resolved: Resolved) -> Checked:
    config, spec = resolved.config, resolved.spec
    algorithm = plan_algorithm(config, spec)
    kind, settings, envs, length = algorithm.kind, algorithm.settings, config.batch.envs, config.batch.length
    assert envs and length
    scores(spec, join_episodes(spec, []), config.score)
    if config.model.communication != "none" and all(len(team) < 2 for team in spec.teams):
        raise InputError(
            "model.communication is between team-mates, but no agent of this env has one. If all cooperate, add "
            "--set teams=all."
        )
    _check_networks(config, algorithm)
    _check_batch(spec, envs, length)
    algorithm.check(-(-envs // config.learners))

    policy = algorithm.make_policy()
    policy.freeze(config.model.frozen)
    episodic = config.algorithm.get("episodic") is True
    shape = TrajectoryShape(
        spec,
        length,
        tuple(actor.layout for actor in policy.actors),
        episodic=episodic,
        keeps_turns=spec.turn_based
        and all(it.name in ALGORITHMS for it in algorithm.each),  # a user's own could not read that
        shared_seats=config.self_play is not None,
    )
    codings = partial(resolved.probe.codings, config, spec)
    steps = config.budget_in_steps(resolved.probe.episode_steps)
    buffer = SOURCES[kind.learns_from].plan_buffer(Needs(config, settings, shape, envs, policy, codings, steps))
    ready, probe = partial(ready_to_send, spec=spec, model=config.models.code), resolved.probe
    players = (
        tuple(map(ready, probe.opponents)),
        tuple(map(ready, probe.baselines)),
        probe.teacher and ready(probe.teacher),
    )
    if config.data:
        index_of(config.data)
    makes_its_own = "make_policy" in (name for it in kind.__mro__ if it is not Algorithm for name in vars(it))
    copied = () if makes_its_own else blueprints(policy, spec, algorithm.head, config.memory)
    return Checked(resolved, algorithm, buffer, copied, *players)


def _check_networks(config: Config, algorithm: AlgorithmPlan) -> None:
    """From the widths alone, because merely making networks that cannot fit takes minutes."""
    weights = 0
    for group in algorithm.spec.groups:
        if (model := config.models.of(group.name)).custom:
            continue
        sizes = [group.observation_size, *model.hidden, group.action_size]
        recurrent = {"none": 0, "gru": 6, "lstm": 8}[config.memory] * model.hidden[-1] ** 2
        weights += (sum(a * b for a, b in pairwise(sizes)) + recurrent) * (
            1 if model.share_weights else len(group.agents)
        )
    weights += sum(a * b for it in algorithm.each for a, b in pairwise(getattr(it.settings, "critic_hidden", ())))
    if (size := weights * BYTES_PER_WEIGHT) > (total := memory().total):
        raise InputError(
            f"the networks have {weights:,} weights or more, and training them needs about {size / 2**30:,.1f} GiB, "
            f"but this machine has {total / 2**30:,.1f} GiB. Make model.hidden or algorithm.critic_hidden narrower."
        )


def _check_batch(spec: Spec, envs: int, length: int) -> None:
    if (size := envs * row_bytes(spec) * (length + 1)) > MAX_BATCH_BYTES:
        raise InputError(
            f"a batch of {envs:,} envs x {length:,} steps would take {size / 2**30:,.1f} GiB, and the limit "
            f"is {MAX_BATCH_BYTES // 2**30} GiB. Lower batch.envs or batch.length."
        )
