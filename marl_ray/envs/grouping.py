"""Which agents are alike, and which are on one side."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from gymnasium import spaces

from marl_ray.data.spaces import is_set, parts
from marl_ray.data.spec import AgentId, Group, Teams
from marl_ray.support.errors import InputError, suggest

UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"


def stem_of(agent: AgentId) -> str:
    """Its name without a final number or code, such as those of `car_17` and `car_1a2f`."""
    return stems_of([agent])[0]


def stems_of(agents: Sequence[AgentId]) -> list[str]:
    """A code has a letter after a digit. One such as `beef` or `ab12` is known by another of its length that has."""
    names = [re.sub(UUID, "0", str(agent)) for agent in agents]
    endings = [re.sub(r"^.*[\W_]", "", name, flags=re.DOTALL) for name in names]
    forms = [(name.removesuffix(ending), len(ending)) for name, ending in zip(names, endings, strict=True)]
    coded = {form for form, ending in zip(forms, endings, strict=True) if _is_code(form[0], ending)}
    bare = (form[0] + "0" if form in coded else name for name, form in zip(names, forms, strict=True))
    return [re.sub(r"[\W_]*\d+$", "", name) or "agent" for name in bare]


def _is_code(before: str, ending: str) -> bool:
    """Not words with numbers, as in `team1agent2`. With nothing before it, only a hexadecimal one."""
    mixed = len(ending) >= 4 and re.search(r"\d[A-Za-z]", ending)
    return bool(mixed and (re.fullmatch("[0-9a-fA-F]+", ending) or (before and not re.search("[A-Za-z]{4}", ending))))


def group_agents(
    agents: Iterable[tuple[AgentId, spaces.Space, spaces.Space]], masks: bool = False
) -> tuple[Group, ...]:
    """Group agents that have the same observation and action spaces, and the same name but for its ending."""
    groups, listed = list[Group](), list(agents)
    for (agent, observed, acted), stem in zip(listed, stems_of([it[0] for it in listed]), strict=True):
        if any(is_set(part) for _, part in parts(acted)):
            raise InputError(f"{agent!r} acts in {acted}, but a Sequence or a Graph can only be observed.")
        for index, group in enumerate(groups):
            if (group.name, group.observation_space, group.action_space) == (stem, observed, acted):
                groups[index] = replace(group, agents=(*group.agents, agent))
                break
        else:
            groups.append(Group(stem, (agent,), observed, acted))
    groups = [replace(group, masked=masks and bool(group.choices)) for group in groups]
    uses = Counter(group.name for group in groups)
    return tuple(group if uses[group.name] == 1 else replace(group, name=str(group.agents[0])) for group in groups)


def check_teams(teams: Iterable[Iterable[AgentId]], agents: Sequence[AgentId], kind: str = "team") -> Teams:
    """`teams` with the env's own ids, once each member is known to be an agent and in one team only."""
    ids = {str(agent): agent for agent in agents}
    named = [[str(member) for member in team] for team in teams]
    for member, uses in Counter(member for team in named for member in team).items():
        if member not in ids:
            raise InputError(f"{kind}s names {member!r}, which is not an agent of this env. {suggest(member, ids)}")
        if uses > 1:
            raise InputError(f"{kind}s names {member!r} {uses} times. An agent can be in one {kind} only.")
    return tuple(tuple(ids[member] for member in team) for team in named if team)


def particle_teams(agents: Sequence[AgentId]) -> Teams:
    """The sides of an MPE scenario: adversaries and the eavesdropper are one, and everyone else is the other."""
    against = tuple(agent for agent in agents if re.match("(lead)?adversary|eve", str(agent)))
    return tuple(team for team in (against, tuple(agent for agent in agents if agent not in against)) if team)
