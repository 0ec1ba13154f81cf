"""What an env looks like to the trainer."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

from gymnasium import spaces

from marl_ray.data.sets import DEFAULT_MAX_ENTITIES, Sets, SetShape
from marl_ray.data.spaces import grid_shape, image_shape, is_set, parts, space_from_json, space_to_json, whole_ranges
from marl_ray.support.values import Values

AgentId = str | int
Teams = tuple[tuple[AgentId, ...], ...]
TAUGHT = "taught/action"  # the label that holds a teacher's or a log's action, as the policy would store it


@dataclass(frozen=True)
class Group:
    """Agents with one observation space and one action space. Each has a fixed slot, whether present or not."""

    name: str
    agents: tuple[AgentId, ...]
    observation_space: spaces.Space
    action_space: spaces.Space
    masked: bool = False  # whether steps carry action masks
    interchangeable: bool = False  # an agent's slot tells it nothing that its observation does not
    max_entities: int = field(default=DEFAULT_MAX_ENTITIES, kw_only=True)  # in each Sequence or Graph that it observes

    @cached_property
    def observation_size(self) -> int:
        """The numbers in an observation, once flattened, that are in no image or set."""
        plain = [part for _, part in parts(self.observation_space) if not (image_shape(part) or is_set(part))]
        return sum(int(spaces.flatdim(part)) for part in plain)

    @cached_property
    def sets(self) -> Sets:
        return Sets.of(self.observation_space, self.max_entities)

    @cached_property
    def images(self) -> dict[str, spaces.Box]:
        """The pictures in an observation, by the name of their array."""
        found = [part for _, part in parts(self.observation_space) if image_shape(part)]
        return {f"image_{index}": part for index, part in enumerate(found)}

    @cached_property
    def grids(self) -> dict[int, spaces.Space]:
        """The maps and boards in an observation, by where each starts among its flattened numbers."""
        found, start = {}, 0
        for _, part in parts(self.observation_space):
            if grid_shape(part):
                found[start] = part
            if not (image_shape(part) or is_set(part)):
                start += int(spaces.flatdim(part))
        return found

    @cached_property
    def choices(self) -> tuple[int, ...]:
        """The number of options in each discrete part of an action. A mask has an entry for each option of each."""
        return tuple(size for _, part in parts(self.action_space) for size in whole_ranges(part)[1])

    @cached_property
    def reals(self) -> int:
        """The number of continuous components in an action."""
        return sum(int(spaces.flatdim(part)) for _, part in parts(self.action_space) if not whole_ranges(part)[1])

    @cached_property
    def action_size(self) -> int:
        return sum(self.choices) + self.reals

    @cached_property
    def discrete(self) -> bool:
        return isinstance(self.action_space, spaces.Discrete)


@dataclass(frozen=True)
class Spec:
    groups: tuple[Group, ...]
    state_size: int | None = None  # None: the global state is all observations joined
    teams: Teams = ()  # agents that learn from their summed reward; an agent in no team learns from its own
    native: bool = False  # a whole batch steps in one compiled call, so steps are cheap
    horizon: int | None = None  # the most steps in an episode, if that is known
    turn_based: bool = False  # agents may be WAITING
    labels: tuple[tuple[str, int], ...] = ()  # the name and size of each label that a model asks of the env
    limits: tuple[tuple[str, float], ...] = field(default=(), compare=False, kw_only=True)  # the run's, on costs
    # Whether the run learns to match a teacher's or a log's actions at first. Those are the label TAUGHT.
    guided: Literal["", "teacher", "data"] = field(default="", compare=False, kw_only=True)
    state_sets: Sets = field(default=Sets(), kw_only=True)  # their arrays follow the state's `state_size` numbers
    doubles: bool = field(default=False, kw_only=True)  # whether flat observations and the state are held as float64
    takes_turns: bool = field(default=False, compare=False, kw_only=True)  # whether they were seen to. For defaults.
    fresh_ids: bool = field(default=False, compare=False, kw_only=True)  # whether agents take slots as they come
    # Whether it is known that players take turns and see everything, as in chess. That decides only defaults.
    perfect_information: bool = field(default=False, compare=False, kw_only=True)
    # Where it is best stepped on tensors, if it can be. That decides only where a run's rollouts are made.
    tensors: Literal["", "cpu", "gpu if many", "gpu"] = field(default="", compare=False, kw_only=True)
    notes: tuple[str, ...] = field(default=(), compare=False)  # how the env was read, where that may surprise

    @cached_property
    def agents(self) -> tuple[AgentId, ...]:
        """Every agent, group by group. Arrays over all agents follow this order."""
        return tuple(agent for group in self.groups for agent in group.agents)

    @cached_property
    def slices(self) -> tuple[slice, ...]:
        """Where each group lies in `agents`."""
        starts = [self.agents.index(group.agents[0]) for group in self.groups]
        return tuple(slice(start, start + len(group.agents)) for start, group in zip(starts, self.groups, strict=True))

    @cached_property
    def places(self) -> dict[AgentId, tuple[int, int]]:
        """Each agent's group, by its index, and its slot there."""
        return {agent: (index, slot) for index, it in enumerate(self.groups) for slot, agent in enumerate(it.agents)}

    @property
    def has_images(self) -> bool:
        return any(group.images for group in self.groups)

    @property
    def has_sets(self) -> bool:
        return bool(self.state_sets.shapes) or any(group.sets.shapes for group in self.groups)

    @property
    def batched(self) -> bool:
        """Whether copies step in one call and show no images, so that collecting costs little beside learning."""
        return self.native and not self.has_images

    def misfit(self, other: "Spec") -> str | None:
        """Why a policy trained on this spec cannot play `other`, or None if it can."""
        if [group.agents for group in self.groups] != [group.agents for group in other.groups]:
            return f"the policy has the agents {list(self.agents)}, but the env has {list(other.agents)}"
        for ours, theirs in zip(self.groups, other.groups, strict=True):
            agent = ours.agents[0]
            sizes = [
                (it.observation_size, [image.shape for image in it.images.values()], it.sets.shapes)
                for it in (ours, theirs)
            ]
            if sizes[0] != sizes[1]:
                return f"{agent!r} observed {ours.observation_space}, but the env gives {theirs.observation_space}"
            if ours.action_space != theirs.action_space:
                return f"{agent!r} acted in {ours.action_space}, but the env takes {theirs.action_space}"
        return None

    def same_task(self, other: "Spec") -> bool:
        """Whether networks that were made for one serve the other. The horizon and the room in sets may differ."""
        return self._bare().to_json() == other._bare().to_json()

    def _bare(self) -> Self:
        groups = tuple(replace(group, max_entities=0) for group in self.groups)
        return replace(self, groups=groups, horizon=None, doubles=False, state_sets=self.state_sets._replace(most=0))

    def with_agents(self, agents: Sequence[tuple[AgentId, ...]]) -> Self:
        """With these agents in its groups. One that is new joins the team of its group's last."""
        groups = tuple(replace(group, agents=new) for group, new in zip(self.groups, agents, strict=True))
        like = {
            agent: agent if agent in old.agents else old.agents[-1]
            for old, new in zip(self.groups, groups, strict=True)
            for agent in new.agents
        }
        teams = (tuple(agent for agent in like if like[agent] in team) for team in self.teams)
        return replace(self, groups=groups, teams=tuple(filter(None, teams)))

    def to_json(self) -> Values:
        groups = [
            {
                "name": group.name,
                "agents": list(group.agents),
                "observation_space": space_to_json(group.observation_space),
                "action_space": space_to_json(group.action_space),
                "masked": group.masked,
                "interchangeable": group.interchangeable,
            }
            | ({"max_entities": group.max_entities} if group.sets.shapes else {})
            for group in self.groups
        ]
        teams = [list(team) for team in self.teams]
        plain = {
            "state_size": self.state_size,
            "native": self.native,
            "horizon": self.horizon,
            "turn_based": self.turn_based,
            "doubles": self.doubles,
        }
        sets = {"state_sets": self.state_sets._asdict()} if self.state_sets.shapes else {}
        return {"groups": groups, "teams": teams, "labels": dict(self.labels), **plain, **sets}

    @classmethod
    def from_json(cls, record: Values) -> Self:
        groups = tuple(
            Group(
                group["name"],
                tuple(group["agents"]),
                space_from_json(group["observation_space"]),
                space_from_json(group["action_space"]),
                group["masked"],
                group["interchangeable"],
                max_entities=group.get("max_entities", DEFAULT_MAX_ENTITIES),
            )
            for group in record["groups"]
        )
        teams, labels = tuple(map(tuple, record["teams"])), tuple(record["labels"].items())
        native, horizon, turn_based = (record[name] for name in ("native", "horizon", "turn_based"))
        sets = record.get("state_sets", Sets()._asdict())
        state_sets = Sets(tuple(SetShape(*it) for it in sets["shapes"]), sets["most"])
        spec = cls(groups, record["state_size"], teams, native, horizon, turn_based, labels, state_sets=state_sets)
        return replace(spec, doubles=record["doubles"])
