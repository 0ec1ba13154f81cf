"""A first pass over a dataset: which episode, step and agent each row is of, and whether they make whole episodes."""

import re
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from marl_ray.logs.tables import VECTORS, Chunk, find_files, read_chunks
from marl_ray.support.errors import InputError
from marl_ray.support.limits import check_agents

ROW = np.dtype(
    [
        *((name, np.int32) for name in ("file", "number", "episode", "step")),
        ("agent", np.int16),
        *((name, bool) for name in ("acts", "terminated", "truncated")),
    ]
)


@dataclass
class Seen:
    """What one agent's rows have held."""

    observed: int  # numbers
    masked: int
    least: np.ndarray = field(default_factory=lambda: np.zeros(0))  # of each number of an action
    most: np.ndarray = field(default_factory=lambda: np.zeros(0))
    whole: bool = True


class Index:
    def __init__(self, location: str) -> None:
        self.files = find_files(location)
        self.agents: dict[str, int] = {}  # their numbers here, by their names in the files
        self.seen: dict[int, Seen] = {}
        self._episodes: dict[str, int] = {}
        pieces = [self._read(number, it) for number, file in enumerate(self.files) for it in read_chunks(file)]
        rows = np.concatenate([np.zeros(0, ROW), *pieces])
        if not rows["acts"].any():
            raise InputError(f"{location} has no row with an action.")
        rows["episode"] = _ranks(self._episodes)[rows["episode"]]  # so that the order of the rows decides nothing
        by_name = _ranks(self.agents)
        order = np.lexsort((by_name[rows["agent"]], rows["step"], rows["episode"]))
        if (rows["file"][order][1:] != rows["file"][order][:-1])[_repeats(rows[order])].any():  # each file counts anew
            rows["episode"] = np.unique(rows["file"] * np.int64(2**32) + rows["episode"], return_inverse=True)[1]
            order = np.lexsort((by_name[rows["agent"]], rows["step"], rows["episode"]))
        self.rows, self.places = rows[order], np.argsort(order)  # in order, and where each that was read lies there
        self.starts = np.flatnonzero(np.diff(self.rows["episode"], prepend=-1, append=-1))  # of episodes, and the end
        self.refuse(self.rows[1:], _repeats(self.rows), "repeats the episode, step and agent of another row")
        same = np.diff(self.rows["episode"]) == 0
        self.refuse(self.rows[1:], same & (np.diff(self.rows["step"]) > 1), "follows a gap in its episode's steps")

    @property
    def takes_turns(self) -> bool:
        """Whether there are several agents, and no two ever act in one step."""
        acting = self.rows[self.rows["acts"]]
        changes = np.diff(acting["agent"]) != 0
        within, together = np.diff(acting["episode"]) == 0, np.diff(acting["step"]) == 0
        return bool((changes & within).any() and not (within & together).any())

    def check_agents_stay(self) -> None:
        """Where all act at once, an agent has a row in every step until it ends."""
        rows = self.rows[np.lexsort((self.rows["step"], self.rows["agent"], self.rows["episode"]))]
        same = (np.diff(rows["episode"]) == 0) & (np.diff(rows["agent"]) == 0)
        ended = (rows["terminated"] | rows["truncated"])[:-1]
        after_end = np.concatenate([[False], ended & same])[:-1] & ~rows["acts"][:-1]
        self.refuse(
            rows[:-1], same & ~rows["acts"][:-1] & ~ended & ~after_end, "has no action, but is not its agent's last"
        )
        self.refuse(
            rows[1:], same & (np.diff(rows["step"]) > 1) & ~ended & ~after_end, "follows a gap in its agent's steps"
        )

    def refuse(self, rows: np.ndarray, wrong: np.ndarray, what: str) -> None:
        if wrong.any():
            row = rows[wrong.argmax()]
            raise InputError(f"{self.files[row['file']]}, row {row['number']:,} {what}.")

    def _read(self, file: int, chunk: Chunk) -> np.ndarray:
        rows = np.zeros(len(chunk.rows), ROW)
        rows["file"], rows["number"], rows["step"] = file, chunk.rows, chunk.step
        rows["episode"], rows["agent"] = _numbered(chunk.episode, self._episodes), _numbered(chunk.agent, self.agents)
        check_agents(len(self.agents))
        rows["terminated"], rows["truncated"] = chunk.flags.T
        rows["acts"] = ~np.isnan(chunk.vectors["action"]).all(1)
        self.refuse(rows, rows["acts"] & ~np.isfinite(chunk.reward), "has an action, but no finite reward")
        for agent in np.unique(rows["agent"]):
            observed, acted, masked = (chunk.vectors[it][rows["agent"] == agent] for it in VECTORS)
            seen = self.seen.setdefault(int(agent), Seen(0, 0))
            seen.observed, seen.masked = max(seen.observed, _width(observed)), max(seen.masked, _width(masked))
            acted = acted[~np.isnan(acted).all(1), : _width(acted)]
            if len(acted):
                before = [seen.least, seen.most] if len(seen.least) == acted.shape[1] else []
                seen.least, seen.most = np.nanmin(both := np.vstack([acted, *before]), 0), np.nanmax(both, 0)
                seen.whole &= bool((np.nan_to_num(acted) % 1 == 0).all())
        return rows


def _width(vectors: np.ndarray) -> int:
    return int(np.flatnonzero(~np.isnan(vectors).all(0)).max(initial=-1)) + 1


def _numbered(texts: pa.Array, known: dict[str, int]) -> np.ndarray:
    encoded = texts.dictionary_encode()
    numbers = np.array([known.setdefault(it, len(known)) for it in encoded.dictionary.to_pylist()], int)
    return numbers[encoded.indices.to_numpy()]


def natural(name: str) -> list[str]:
    """A key under which `agent_2` comes before `agent_10`."""
    return [it.zfill(20) if it.isdigit() else it for it in re.split(r"(\d+)", name)]


def _ranks(numbers: dict[str, int]) -> np.ndarray:
    return np.argsort([numbers[name] for name in sorted(numbers, key=natural)])


def _repeats(rows: np.ndarray) -> np.ndarray:
    return np.all([np.diff(rows[name]) == 0 for name in ("episode", "step", "agent")], 0)
