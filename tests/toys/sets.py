"""Tasks with sets and graphs, and one that needs messages. `best` is the best expected return, summed over agents."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Graph, GraphInstance, Sequence, Tuple
from toy_base import Toy


class Market(Toy):
    """Each agent sees up to `most` offers, and earns 1 for naming the kind of the dearest, or 3 if there is none."""

    best, length = 10, 5

    def __init__(self, agents=2, most=5, stack=False):
        offer = Dict(kind=Discrete(3), price=Box(1000, 1100, (1,)))
        seen = Dict(noise=Box(0, 1, (2,)), offers=Sequence(offer, stack=stack))
        self.spaces = {f"agent_{index}": (seen, Discrete(4)) for index in range(agents)}
        self.state_space = Tuple([Sequence(Box(0, 3, (1,)), stack=True), Box(0, 5, (1,))])
        self.most, self.stack, self.answer = most, stack, {}

    def observe(self, agent):
        count = self.rng.integers(self.most + 1)
        kinds, prices = self.rng.integers(3, size=count), self.rng.uniform(1000, 1050, (count, 1)).astype(np.float32)
        self.answer[agent] = 3
        if count:
            prices[prices.argmax()] += 50
            self.answer[agent] = kinds[prices.argmax()]
        offers = tuple({"kind": kind, "price": price} for kind, price in zip(kinds, prices, strict=True))
        offers = {"kind": kinds, "price": prices} if self.stack else offers
        return {"noise": self.rng.random(2, np.float32), "offers": offers}

    def state(self):
        return np.array([[it] for it in self.answer.values()], np.float32), np.array([self.t], np.float32)

    def pay(self, actions):
        return {agent: float(action == self.answer[agent]) for agent, action in actions.items()}


class Network(Toy):
    """One node is marked, and one edge leaves it. An agent earns 1 for naming the colour of the node at its end."""

    best, length = 10, 5

    def __init__(self):
        seen = Graph(Box(0, 1, (4,)), Discrete(2))
        self.spaces, self.answer = dict.fromkeys(["agent_0", "agent_1"], (seen, Discrete(3))), {}

    def observe(self, agent):
        count = self.rng.integers(3, 7)
        colours, ring = self.rng.integers(3, size=count), self.rng.permutation(count)
        nodes = np.eye(4, dtype=np.float32)[colours]
        nodes[ring[0], 3], self.answer[agent] = 1, colours[ring[1]]
        return GraphInstance(nodes, self.rng.integers(2, size=count), np.stack([ring, np.roll(ring, -1)], 1))

    def pay(self, actions):
        return {agent: float(action == self.answer[agent]) for agent, action in actions.items()}


class Whispers(Toy):
    """Unlike team-mates each see what the other must name, anew at every step. A spy, in no team, sees nothing."""

    best, length, max_cycles = 10, 5, 5
    metadata = {"name": "whispers", "teams": [["scout", "gunner"]]}  # noqa: RUF012

    def __init__(self, spy=False):
        self.spaces = {"scout": (Discrete(4), Discrete(4)), "gunner": (Box(0, 1, (4,)), Discrete(4))}
        self.spaces |= {"spy": (Box(0, 1, (1,)), Discrete(4))} if spy else {}
        self.shown = {}

    def observe(self, agent):
        shown = self.shown[agent] = self.rng.integers(4)
        return {"scout": shown, "gunner": np.eye(4, dtype=np.float32)[shown], "spy": self.rng.random(1, np.float32)}[
            agent
        ]

    def pay(self, actions):
        source = {"scout": "gunner", "gunner": "scout", "spy": "scout"}
        return {agent: float(action == self.shown[source[agent]]) for agent, action in actions.items()}
