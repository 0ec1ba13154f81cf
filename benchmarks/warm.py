"""Compile a run's updates, so that a short run finds what a long one would have kept. It takes `train`'s flags."""

import argparse
import time

import torch

from marl_ray.algorithms.registry import parse_config
from marl_ray.cli import train
from marl_ray.cli.flags import read_layers
from marl_ray.launch.plan import make_plan
from marl_ray.learner.learner import Learner
from marl_ray.optim import background
from marl_ray.rollout.messages import Permit
from marl_ray.rollout.worker import Worker

UPDATES = 8


def main() -> None:
    train.add_arguments(parser := argparse.ArgumentParser(description=__doc__))
    plan = make_plan(parse_config(read_layers(parser.parse_args(), train.FLAGS)))
    background.WORTH_SECONDS = background.JUDGED_SECONDS = 0
    learner, worker = Learner(plan.learner, torch.device("cpu"), None), Worker(plan.worker, (0,))
    worker.load(0, learner.weights())
    for _ in range(UPDATES):
        learner.update([learner.buffer.stage(worker.collect(Permit(0, 0, plan.config.batch.envs)))], 0.0)
        for notice in learner.background.tend(0.0):
            print(notice, flush=True)
        while learner.background.is_waiting:
            time.sleep(0.2)


if __name__ == "__main__":
    main()
