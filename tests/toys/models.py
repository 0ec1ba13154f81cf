"""Users' models."""

import torch
from torch import nn

from marl_ray import ModelOutputs


class Counter(nn.Module):
    """A whole policy whose memory counts the steps that it has been shown, and keeps the first observation."""

    def __init__(self, shapes):
        super().__init__()
        self.memory_size = 1 + shapes.vector
        self.body = nn.Sequential(nn.Linear(shapes.vector, 32), nn.ReLU())
        self.head = nn.Linear(32, shapes.outputs)

    def forward(self, inputs):
        count, first = inputs.memory[..., :1], inputs.memory[..., 1:]
        first = torch.where(count == 0, inputs.vector, first)
        features = self.body(first)
        return ModelOutputs(features, self.head(features), torch.cat([count + 1, first], -1))


class Lopsided(nn.Module):
    def __init__(self, shapes):
        super().__init__()
        self.layer = nn.Linear(shapes.vector, 8)

    def forward(self, inputs):
        return self.layer(inputs.vector).mean(1)


class Regularised(nn.Module):
    """An encoder with Dropout, BatchNorm and an RNN of torch's, which it flattens as many models do."""

    def __init__(self, shapes):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(shapes.vector, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1))
        self.across_agents = nn.GRU(16, 16, batch_first=True)

    def forward(self, inputs):
        features = self.body(inputs.vector.flatten(0, 1)).unflatten(0, inputs.vector.shape[:2])
        self.across_agents.flatten_parameters()
        return features + self.across_agents(features)[0]
