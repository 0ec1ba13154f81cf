"""A user's script, with no guard around its work: `python script.py FOLDER ADDRESS`."""

import sys

import gymnasium
import torch
from apis import Relay
from ray.tune import register_env
from toy_base import Toy

from marl_ray import Config, ModelOutputs, Trainer, load_policy
from marl_ray.algorithms.ppo import Ippo

folder, address = sys.argv[1:]
PAY = 0.5


class Mine(Toy):
    spaces = dict.fromkeys(["a_0"], (gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2)))

    def observe(self, agent):
        return 0

    def pay(self, actions):
        return {"a_0": PAY}


class Single(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 1.0, False, False, {}


class Encoder(torch.nn.Linear):
    def __init__(self, shapes):
        super().__init__(shapes.vector, 8)

    def forward(self, inputs):
        return ModelOutputs(super().forward(inputs.vector))


class Own(Ippo):
    class settings_type(Ippo.settings_type):
        taste: float = 1.0


gymnasium.register("Single-v0", "__main__:Single", max_episode_steps=7)
register_env("relay", lambda _: Relay({"length": 3}))
RUNS = {
    "objects": {"env": Mine, "algo": Own, "model": {"custom": Encoder}},
    "gymnasium": {"env": "gym:Single-v0"},
    "isolated": {"env": lambda: gymnasium.make("Single-v0"), "isolate_envs": True},
    "rllib": {"env": "relay"},
}
for name, settings in RUNS.items():
    common = {"steps": 100, "batch": {"envs": 4, "length": 8}, "workers": 1, "address": address}
    summary = Trainer(Config(run_dir=f"{folder}/{name}", **common, **settings), quiet=True).run()
    print(name, summary["status"], summary["evaluation_score"], summary["worker_restarts"])
print(load_policy(f"{folder}/objects", model=Encoder).act({"a_0": 0}).keys())
