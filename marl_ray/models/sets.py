"""Reading sets and graphs. Neither the order of their entities nor their padding changes any output."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from marl_ray.data.sets import EDGE_MARKS, ENTITY_MARKS, Sets, SetShape
from marl_ray.models.constants import ILLEGAL
from marl_ray.models.layers import Dense, Output
from marl_ray.models.normaliser import InputNormaliser
from marl_ray.models.pieces import shapes_are_free

HEADS, ROUNDS, LEAST_WIDTH = 4, 2, 32


def set_width(hidden: int) -> int:
    """Each entity gets a narrower network than an agent does, as there are many."""
    return max(LEAST_WIDTH, hidden // 2 // HEADS * HEADS)


def trimmed(lines: Tensor) -> Tensor:
    """[..., lines, columns] without the padding that all share. A GPU keeps it, as its shapes must not change."""
    if not shapes_are_free(lines):
        return lines
    used = lines[..., 0].flatten(0, -2).any(0).nonzero()
    return lines[..., : int(used[-1]) + 1 if len(used) else 1, :]


class SetNormaliser(nn.Module):
    """One mean and deviation for each feature of a set, over all of its entities."""

    def __init__(self, sets: Sets, normalise: bool) -> None:
        super().__init__()
        self._marks = {name: EDGE_MARKS if name.startswith("edges") else ENTITY_MARKS for name in sets.arrays}
        sizes = {name: columns - self._marks[name] for name, (_, columns) in sets.arrays.items()}
        self._normalisers = {name: InputNormaliser(size) for name, size in sizes.items() if size and normalise}
        self.each = nn.ModuleDict(self._normalisers)

    def observe(self, arrays: Mapping[str, Tensor], counted: Tensor) -> None:
        """`counted` [...] says which of the sets [..., lines, columns] are real ones."""
        for name, normaliser in self._normalisers.items():
            lines = trimmed(arrays[name])
            normaliser.update(lines[..., self._marks[name] :], (lines[..., :1] > 0) & counted[..., None, None])

    def forward(self, arrays: Mapping[str, Tensor], trim: bool = True) -> dict[str, Tensor]:
        found = {name: trimmed(arrays[name]) if trim else arrays[name] for name in self._marks}
        for name, normaliser in self._normalisers.items():
            marks, features = found[name][..., : self._marks[name]], found[name][..., self._marks[name] :]
            found[name] = torch.cat([marks, normaliser.bounded(features)], -1)
        return found


class MessagePassing(nn.Module):
    """One round (Gilmer et al. 2017). Each edge carries a message either way, and each way has its own weights."""

    def __init__(self, width: int, edge_features: int, copies: int) -> None:
        super().__init__()
        self.messages = Dense(2 * width + edge_features, 2 * width, copies)
        self.update = Dense(2 * width, width, copies, gain=1.0)

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        """`nodes` is [nodes, ..., width], and `edges` [edges, ..., 3 + features]."""
        real = edges[..., :1]
        first, second = (
            (edges[..., at : at + 1] * real).long().expand(*real.shape[:-1], nodes.shape[-1]) for at in (1, 2)
        )
        ends = torch.cat([nodes.gather(0, first), nodes.gather(0, second), edges[..., EDGE_MARKS:]], -1)
        onward, back = (self.messages(ends, relu=True) * real).chunk(2, -1)
        total = torch.zeros_like(nodes, dtype=onward.dtype).scatter_add(0, second, onward).scatter_add(0, first, back)
        degree = torch.zeros_like(nodes[..., :1], dtype=real.dtype)
        degree = degree.scatter_add(0, second[..., :1], real).scatter_add(0, first[..., :1], real)
        return nodes + self.update(torch.cat([nodes, total / (1 + degree)], -1), relu=True)


class SetEncoder(nn.Module):
    """Attention over one set, in the light of the reader's own numbers.

        h_j = phi(entity_j, own)        output = sum_j h_j exp(s(h_j)) / (1 + sum_j exp(s(h_j)))      for each head

    The 1 makes an empty set give zeros, and lets a head with low scores count.
    """

    def __init__(self, shape: SetShape, own_size: int, width: int, copies: int) -> None:
        super().__init__()
        self.embed = Dense(shape.features, width, copies)
        self.own = Dense(own_size, width, copies, gain=0.3) if own_size else None
        edge_features = shape.edge_features
        self.rounds = nn.ModuleList(
            MessagePassing(width, edge_features, copies) for _ in range(ROUNDS) if edge_features is not None
        )
        self.mix = Dense(width, width, copies)
        self.score = Output(width, HEADS, copies, gain=1.0)

    def forward(self, own: Tensor, entities: Tensor, edges: Tensor | None) -> Tensor:
        entities = entities.movedim(-2, 0)  # they go first, where a CPU reduces quickest
        h = self.embed(entities[..., ENTITY_MARKS:])
        h = (h if self.own is None else h + self.own(own)).relu()
        for passing in self.rounds if edges is not None else ():
            h = passing(h, edges.movedim(-2, 0))  # type: ignore[union-attr]
        h = self.mix(h, relu=True)
        scores = torch.where(entities[..., :1] > 0, self.score(h).float(), ILLEGAL)
        weights = torch.cat([scores, torch.zeros_like(scores[:1])]).softmax(0)[:-1]
        return (weights.unsqueeze(-1) * h.unflatten(-1, (HEADS, -1))).sum(0).flatten(-2)


class SetsEncoder(nn.ModuleList):
    """A `SetEncoder` for each set."""

    def __init__(self, sets: Sets, own_size: int, width: int, copies: int = 1) -> None:
        super().__init__(SetEncoder(shape, own_size, width, copies) for shape in sets.shapes)
        self.size = len(self) * width

    def read(self, own: Tensor, arrays: Mapping[str, Tensor]) -> list[Tensor]:
        return [encoder(own, arrays[f"set_{at}"], arrays.get(f"edges_{at}")) for at, encoder in enumerate(self)]


class StateReader(nn.Module):
    """Takes a critic's input, which ends with the arrays of the state's sets, and puts their encodings there."""

    def __init__(self, sets: Sets) -> None:
        super().__init__()
        self._sets, self.encoders = sets, SetsEncoder(sets, 0, LEAST_WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        if not self._sets.shapes:
            return x
        rest, arrays = x[..., : -self._sets.size], self._sets.split(x[..., -self._sets.size :])
        return torch.cat([rest, *self.encoders.read(rest, {name: trimmed(it) for name, it in arrays.items()})], -1)
