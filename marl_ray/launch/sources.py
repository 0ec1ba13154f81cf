"""What an algorithm learns from. Each source has its recipe, its buffer, and the placements that it allows."""

import math
from dataclasses import replace
from functools import partial
from typing import ClassVar

from marl_ray.algorithms.base import Algorithm
from marl_ray.algorithms.defaults import objective
from marl_ray.algorithms.parts import Part, algorithm_for, narrowed, split
from marl_ray.algorithms.registry import SourceName, find_algorithm
from marl_ray.algorithms.teaching import guided_defaults
from marl_ray.buffers.base import BufferPlan
from marl_ray.buffers.gradients import GradientPlan
from marl_ray.buffers.mixed import MixedPlan
from marl_ray.buffers.queue import QueuePlan
from marl_ray.buffers.replay import ReplayPlan
from marl_ray.config.groups import OF_THE_RUN
from marl_ray.config.layers import merge
from marl_ray.config.schema import Config
from marl_ray.data.image_coding import Codings
from marl_ray.data.spec import Spec
from marl_ray.data.traits import Task
from marl_ray.launch.recipe import Hardware, Recipe, Scale
from marl_ray.launch.replay import Needs, size_replay
from marl_ray.launch.scaling import BatchRecipe, GradientRecipe, ReplayRecipe
from marl_ray.selfplay.defaults import self_play_defaults
from marl_ray.support.errors import InputError
from marl_ray.support.values import Values

MAX_QUEUED_LAG = 64  # the queue holds a batch for each
MANY_ENVS, MANY_STEPS = 2048, 220_000_000  # the second holds FEWEST_GPU_UPDATES batches of the first


class Batches:
    recipe: ClassVar[type[Recipe]] = BatchRecipe

    def placed(self, config: Config, spec: Spec, hardware: Hardware) -> Config:
        """With its lag, and with where its envs are stepped."""
        lag = 1 if config.max_lag is None else config.max_lag
        _check_sync(config, lag)
        if lag > MAX_QUEUED_LAG:
            raise InputError(f"max_lag cannot be {lag}: for {config.algo} the limit is {MAX_QUEUED_LAG}.")
        if config.rollouts == "learner" and not spec.tensors:
            raise InputError(
                "rollouts=learner needs an env on tensors (VMAS, JaxMARL or a marl_ray.TensorEnv), and "
                f"{config.env} is not one. Leave it out."
            )
        needs_workers = config.self_play or config.teacher or config.constraints or config.data
        if config.constraints and config.rollouts == "learner":
            raise InputError("workers count the costs, so constraints cannot go with rollouts=learner.")
        if config.rollouts == "auto" and hardware.gpu and _gains_from_gpu(config, spec) and not needs_workers:
            return config.changed(max_lag=lag, rollouts="learner")
        return config.changed(max_lag=lag)

    def work_out(
        self, config: Config, algorithm: type[Algorithm], task: Task, remembers: bool, hardware: Hardware
    ) -> tuple[Values, Scale]:
        """The `batch` and `algorithm` sections in full. What the user has set of them stays."""
        typed = algorithm.settings_type.parse(config.algorithm, "algorithm.")
        base = algorithm.defaults(task, remembers)
        if "sample_size" in typed.model_fields_set and not remembers and base.get("algorithm", {}).get("n_step") == 1:
            base = merge(base, {"algorithm": {"sample_length": 1}})  # nothing needs a sequence, so the user means steps
        if config.self_play:
            base = merge(
                base, self_play_defaults(task, all(it.grids and config.model.board_blocks for it in task.groups))
            )
        if task.guided:
            base = merge(base, {"algorithm": guided_defaults(task, typed.model_dump() | base.get("algorithm", {}))})
        if algorithm.has_objective:
            chosen = merge(base.get("algorithm", {}), typed.model_dump(exclude_unset=True))
            base = merge({"algorithm": objective(task, chosen, algorithm.head == "value")}, base)
        return self.recipe(config, algorithm, base, typed, task, hardware).work_out()

    def plan_buffer(self, needs: Needs) -> BufferPlan:
        return QueuePlan(needs.shape, needs.own_envs, needs.config.learners, needs.config.max_lag or 0)


class Replays(Batches):
    recipe = ReplayRecipe

    def plan_buffer(self, needs: Needs) -> BufferPlan:
        config, sizes = needs.config, size_replay(needs)
        lag = config.max_lag or 0
        return ReplayPlan(sizes.shape, needs.own_envs, config.learners, lag, sizes, config.steps, config.seconds)


class Gradients(Batches):
    recipe = GradientRecipe

    def placed(self, config: Config, spec: Spec, hardware: Hardware) -> Config:
        if config.max_lag is not None:
            _check_sync(config, config.max_lag)
        if config.learners > 1 or config.rollouts == "learner":
            asked = "several learners" if config.learners > 1 else "rollouts=learner"
            raise InputError(f"{config.algo} takes its gradients on the workers, so it cannot go with {asked}.")
        return config

    def plan_buffer(self, needs: Needs) -> BufferPlan:
        average = getattr(needs.settings, "average", 1)
        return GradientPlan(needs.shape, needs.envs, 1, average, needs.config.max_lag, needs.config.sync_interval)


class Logs(Batches):
    def placed(self, config: Config, spec: Spec, hardware: Hardware) -> Config:
        """The learner reads them itself. Nothing that it does is a step of the env."""
        model = config.model.changed(last_action=False)  # it would be the policy's own, and not the logged one
        return config.changed(max_lag=1, rollouts="learner", model=model, step_cost="quick")


class ReplayedLogs(Logs, Replays):
    pass


class Parts(Batches):
    """Each part gets what it would alone, but for the batch, which they share."""

    def placed(self, config: Config, spec: Spec, hardware: Hardware) -> Config:
        if config.rollouts == "learner":
            raise InputError("workers collect for an algorithm of each group, so it cannot go with rollouts=learner.")
        groups = dict(config.groups)
        for group in spec.groups:
            own, wanted = config.group(group.name), find_algorithm(algorithm_for(config, group.name)).model_defaults
            given = own.model.model_fields_set | config.model.model_fields_set | set(OF_THE_RUN)
            if unset := {name: it for name, it in wanted.items() if name not in given}:
                groups[group.name] = own.changed(model=own.model.changed(**unset))
        return super().placed(config.changed(groups=groups, rollouts="workers"), spec, hardware)

    def work_out(
        self, config: Config, algorithm: type[Algorithm], task: Task, remembers: bool, hardware: Hardware
    ) -> tuple[Values, Scale]:
        """A replay does with any batch, so the first on-policy part chooses it, as long as any needs it."""
        parts = sorted(split(config, task), key=lambda it: it.kind.learns_from != "batches")
        found = [
            SOURCES[it.kind.learns_from].work_out(
                config.changed(algorithm=it.values), it.kind, narrowed(task, it.groups), remembers, hardware
            )
            for it in parts
        ]
        batch = found[0][0]["batch"] | {"length": max(sections["batch"]["length"] for sections, _ in found)}
        groups = Values()
        for part, (sections, _) in zip(parts, found, strict=True):
            values = replace(part, values=sections["algorithm"]).settings.model_dump(mode="json")
            if values.get("sample_length", 1) is None and "sample_size" not in part.values:  # it counts sequences
                values["sample_size"] = math.ceil(values["sample_size"] * sections["batch"]["length"] / batch["length"])
            groups |= {group.name: {"algorithm": values} for group in part.spec.groups}
        said = "; ".join(f"{part.label} {scale.said}" for part, (_, scale) in zip(parts, found, strict=True))
        return {"batch": batch, "algorithm": {}, "groups": groups}, replace(found[0][1], said=said)

    def plan_buffer(self, needs: Needs) -> BufferPlan:
        config, whole = needs.config, needs.shape
        parts = [it for it in split(config, whole.spec) if it.learns]
        episodic = [it.values.get("episodic") is True for it in parts]
        whole = replace(whole, episodic=any(episodic), open_ended=not all(episodic))
        plans = []
        for part, own in zip(parts, episodic, strict=True):
            policy = part.make_policy()
            shape = replace(whole, spec=part.spec, layouts=tuple(it.layout for it in policy.actors), episodic=own)
            codings = partial(_codings_of, part, needs)
            theirs = needs._replace(settings=part.settings, shape=shape, policy=policy, codings=codings)
            plans.append(SOURCES[part.kind.learns_from].plan_buffer(theirs))
        if len(burn_ins := {it.shape.burn_in for it in plans} - {0}) > 1:
            raise InputError("workers keep one memory for a burn-in, so every group's algorithm.burn_in must be equal.")
        whole, paired = replace(whole, burn_in=max(burn_ins, default=0)), tuple(zip(parts, plans, strict=True))
        return MixedPlan(whole, needs.own_envs, config.learners, config.max_lag or 0, paired)


def _codings_of(part: Part, needs: Needs) -> Codings:
    return tuple(it for index, it in enumerate(needs.codings()) if index in part.groups)


SOURCES: dict[SourceName, Batches] = {
    "batches": Batches(),
    "replay": Replays(),
    "gradients": Gradients(),
    "logs": Logs(),
    "replayed logs": ReplayedLogs(),
    "parts": Parts(),
}


def _gains_from_gpu(config: Config, spec: Spec) -> bool:
    in_budget = not config.episodes and (config.steps or math.inf) >= MANY_STEPS
    many = config.batch.envs >= MANY_ENVS if config.batch.envs else in_budget
    return spec.tensors == "gpu" or (spec.tensors == "gpu if many" and many)


def _check_sync(config: Config, lag: int) -> None:
    if config.sync_interval > lag + 1:
        raise InputError(
            f"with sync_interval {config.sync_interval}, workers would wait for ever for weights that are at most "
            f"max_lag {lag} updates old. Use --max-lag {config.sync_interval - 1}, or sync more often."
        )
