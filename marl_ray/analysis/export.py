"""The acting policy as one ONNX graph. docs/runs.md describes its inputs and outputs."""

import json
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch
from gymnasium import spaces
from torch import Tensor, nn

from marl_ray.data.spaces import parts
from marl_ray.data.spec import Group, Spec
from marl_ray.data.status import Status
from marl_ray.data.trajectory import VECTOR, GroupStep, blank_step
from marl_ray.models.actor import Actor
from marl_ray.models.policy import Policy
from marl_ray.runs.checkpoints import write_file
from marl_ray.support.errors import InputError, install_hint

TRIAL_BATCH = 3  # a size of 1 would be taken for a constant


class _Graph(nn.Module):
    """One step of acting for every group, from and to flat lists of tensors."""

    def __init__(self, policy: Policy, spec: Spec, sample: bool, probabilities: bool) -> None:
        super().__init__()
        self.policy, self._spec, self._sample, self._probabilities = policy, spec, sample, probabilities
        self.examples: dict[str, Tensor] = {}
        self.outputs: list[str] = []
        for group, actor, step in zip(spec.groups, policy.actors, blank_step(spec, TRIAL_BATCH).groups, strict=True):
            self.examples |= {f"{group.name}.{name}": it for name, it in _inputs(group, actor, step)}
            names = [".".join(map(str, ("action", *path))) for path, _ in parts(group.action_space)]
            names += ["next_memory"] * bool(actor.layout.memory_size)
            names += ["probabilities"] * bool(probabilities and group.choices)
            self.outputs += [f"{group.name}.{name}" for name in names]

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        named, outputs = dict(zip(self.examples, tensors, strict=True)), []
        rows, memories = zip(*(self._row(group, named) for group in self._spec.groups), strict=True)
        decided = self.policy.decide(rows, memories, None, self._sample)
        for group, actor, it in zip(self._spec.groups, self.policy.actors, decided, strict=True):
            outputs += actor.head.actions.decode(actor.head.unpack(it.actions))
            if actor.layout.memory_size:
                outputs.append(it.memory)
            if self._probabilities and group.choices:
                outputs.append(actor.head.probabilities(it.run.distribution)[0])
        return tuple(outputs)

    def _row(self, group: Group, named: dict[str, Tensor]) -> tuple[GroupStep, Tensor]:
        """The group's row, and its memory."""
        given = {name.rpartition(".")[2]: it for name, it in named.items() if name.rpartition(".")[0] == group.name}
        leading = next(iter(given.values())).shape[:2]
        nothing = torch.zeros(*leading, 0)
        observations = {VECTOR: given["observation"].reshape(*leading, -1) if "observation" in given else nothing}
        observations |= {name: given[name] for name in (*group.images, *group.sets.arrays)}
        away = Status.WAITING if self._spec.turn_based else Status.ABSENT
        active = given.get("active", torch.ones(leading, dtype=torch.bool))
        status = torch.where(active, Status.ACTIVE.value, away.value)
        masks = given["mask"][None] if "mask" in given else None
        row = GroupStep({name: it[None] for name, it in observations.items()}, masks, None, status[None], {})
        return row, given.get("memory", nothing)


def _inputs(group: Group, actor: Actor, step: GroupStep) -> Iterator[tuple[str, Tensor]]:
    leading, space = step.status.shape, group.observation_space
    if group.observation_size:
        shape = space.shape if isinstance(space, spaces.Box) else [group.observation_size]
        yield "observation", torch.zeros(*leading, *shape, dtype=torch.from_numpy(step.observations[VECTOR]).dtype)
    yield from ((name, torch.from_numpy(step.observations[name])) for name in (*group.images, *group.sets.arrays))
    if step.masks is not None:
        yield "mask", torch.from_numpy(step.masks)
    if actor.layout.memory_size:
        yield "memory", torch.zeros(*leading, actor.layout.memory_size)
    if actor.layout.memory_size or actor.custom or actor.voice or hasattr(actor, "decoder"):
        yield "active", torch.ones(leading, dtype=torch.bool)


def export_onnx(policy: Policy, spec: Spec, file: Path, sample: bool = False, probabilities: bool = False) -> list[str]:
    """Write the file, and return a line that describes each input and output."""
    try:
        import onnx
        import onnxscript  # noqa: F401  (torch's exporter needs it)
    except ImportError as error:
        raise InputError(f"exporting needs {error.name}{install_hint(error)}") from None
    graph, batch = _Graph(policy, spec, sample, probabilities).eval(), torch.export.Dim("batch")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # about torch's own insides
        program = torch.onnx.export(
            graph,
            tuple(graph.examples.values()),
            input_names=list(graph.examples),
            output_names=graph.outputs,
            dynamic_shapes=(tuple({0: batch} for _ in graph.examples),),
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        node.ClearField("metadata_props")  # stack traces, with the paths of this machine
    onnx.helper.set_model_props(model, {"agents": json.dumps({group.name: group.agents for group in spec.groups})})
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        write_file(file, model.SerializeToString())
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}.") from None
    sides = (("input ", model.graph.input), ("output", model.graph.output))
    return [f"{side} {it.name}  {onnx.helper.printable_type(it.type)}" for side, values in sides for it in values]
