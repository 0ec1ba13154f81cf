"""Pose-assisted camera tracking (Li et al. 2020): the paper's model, and both of its training stages.

python examples/camera_tracking.py runs/cameras
marl-ray evaluate runs/cameras/full --model examples/camera_tracking.py:Tracker --video cameras.mp4
"""

import argparse

import torch
from torch import nn

from marl_ray import Config, ModelOutputs, Trainer

WIDTH, TURNS, GATE_WEIGHT = 64, 9, 5.0  # the first 9 of the 11 actions pan and tilt
POSE, SIGHTED = slice(0, 7), 8  # in a camera's observation


class PoseBranch(nn.Module):
    """From where all cameras stand and point, and which of them see the walker, to a turn for each."""

    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(8, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU())
        self.across = nn.GRU(WIDTH, WIDTH // 2, batch_first=True, bidirectional=True)  # across cameras, not time
        self.mix = nn.Sequential(nn.Linear(2 * WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU())
        self.head = nn.Linear(WIDTH, TURNS)

    def forward(self, poses, sighted):
        own = self.encoder(torch.cat([poses, sighted.float().unsqueeze(-1)], -1))
        features = self.mix(torch.cat([own, self.across(own)[0]], -1))
        return features, nn.functional.pad(self.head(features), (0, 2), value=-1e9)  # it cannot zoom


class VisionBranch(nn.Module):
    def __init__(self, image, actions):
        super().__init__()
        channels, height, width = image
        self.cnn = nn.Sequential(
            *(nn.Conv2d(channels, 16, 2, 2), nn.ReLU(), nn.Conv2d(16, 16, 2, 2), nn.ReLU(), nn.Flatten()),
            *(nn.Linear(height * width, WIDTH), nn.LayerNorm(WIDTH), nn.ReLU()),
        )
        self.lstm = nn.LSTMCell(WIDTH, WIDTH)
        self.head, self.gate_head = nn.Linear(WIDTH, actions), nn.Linear(WIDTH, 2)

    def forward(self, image, memory):
        seen = self.cnn(image.flatten(0, 1) - 0.5)
        state = self.lstm(seen, memory.flatten(0, 1).chunk(2, -1))
        features, memory = (x.unflatten(0, image.shape[:2]) for x in (seen + state[0], torch.cat(state, -1)))
        return features, self.head(features), self.gate_head(features), memory


class Tracker(nn.Module):
    """In the geometry stage there is no image, and it is the pose branch alone."""

    labels = {"visible": 1}  # noqa: RUF012

    def __init__(self, shapes):
        super().__init__()
        self.pose = PoseBranch()
        self.vision = VisionBranch(shapes.images[0], shapes.outputs) if shapes.images else None
        self.memory_size = 2 * WIDTH if shapes.images else 0

    def forward(self, inputs):
        if self.vision is None:
            return ModelOutputs(*self.pose(inputs.vector[..., POSE], inputs.vector[..., SIGHTED] > 0))
        features, by_sight, gate, memory = self.vision(inputs.images[0], inputs.memory)
        return ModelOutputs(features, self.choose(by_sight, gate.argmax(-1) == 1, inputs), memory, {"gate": gate})

    def choose(self, by_sight, sighted, inputs):
        """The predicted gate picks the branch, so a step's gradient reaches only the branch that acted."""
        _, by_pose = self.pose(inputs.vector[..., POSE], sighted)
        return torch.where(sighted.unsqueeze(-1), by_sight, by_pose)

    def losses(self, predictions, labels):
        if self.vision is None:
            return {}
        logits, visible = predictions["gate"].movedim(-1, 1), labels["visible"][..., 0].long()
        return {"gate": GATE_WEIGHT * nn.functional.cross_entropy(logits, visible, reduction="none")}

    def metrics(self, predictions, labels):
        if self.vision is None:
            return {}
        visible = labels["visible"][..., 0] > 0
        right = (predictions["gate"].argmax(-1) == visible).float()
        by_class = {"gate_when_visible": visible, "gate_when_not": ~visible}
        return {"gate_accuracy": right} | {name: right.where(rows, torch.nan) for name, rows in by_class.items()}


class VisionAlone(Tracker):
    def choose(self, by_sight, sighted, inputs):
        return by_sight


class TrueGate(Tracker):
    """To evaluate a Tracker's weights with --env-kwargs '{"reveal": true}'."""

    def choose(self, by_sight, sighted, inputs):
        return super().choose(by_sight, inputs.vector[..., SIGHTED] > 0, inputs)


def train(folder, model, seconds, *, frozen=(), **settings):
    model = {"custom": f"{__file__}:{model}", "normalise_observations": False, "frozen": frozen}
    config = Config(algo="a3c", env="camera_tracking", run_dir=folder, seconds=seconds, model=model, **settings)
    return Trainer(config).run()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--seconds", type=float, default=600, help="for both stages together")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--local", action="store_true", help="run in this process, without Ray")
    parser.add_argument("--vision-alone", action="store_true", help="train the baseline instead, for as long")
    given = parser.parse_args()
    common = {"seed": given.seed, "local": given.local}
    vision = common | {"batch": {"envs": 16, "length": 20}, "algorithm": {"gamma": 0.95, "entropy": 0.01, "lr": 0.001}}
    if given.vision_alone:
        train(f"{given.folder}/vision", "VisionAlone", given.seconds, **vision)
        return
    geometry = {"env_kwargs": {"geometry": True, "max_cycles": 60}, "batch": {"envs": 32}}
    algorithm = {"gamma": 0.9, "entropy": 0.01, "lr": 0.001}
    pose = f"{given.folder}/pose"
    if train(pose, "Tracker", given.seconds * 0.4, **geometry, algorithm=algorithm, **common)["status"] == "finished":
        train(f"{given.folder}/full", "Tracker", given.seconds * 0.6, init_from=pose, frozen=["camera.pose"], **vision)


if __name__ == "__main__":
    main()
