"""Shorthand for the parts that most tests need."""

import json
import re
from pathlib import Path

import torch

from marl_ray import Config, Trainer
from marl_ray.algorithms.off_policy import Sample
from marl_ray.data.seeds import Stream
from marl_ray.data.trajectory import map_arrays
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.random_play import RandomPolicy
from marl_ray.launch.check import check
from marl_ray.launch.plan import hand_out, make_plan
from marl_ray.launch.recipe import Hardware
from marl_ray.launch.resolve import resolve
from marl_ray.learner.learner import Learner
from marl_ray.rollout.evaluation import Evaluation
from marl_ray.rollout.messages import Permit
from marl_ray.rollout.worker import Worker
from marl_ray.support.turns import to_the_end
from tests.toys import toy

EXAMPLES = Path(__file__).parents[1] / "examples"
SMALL = {"env": toy("tasks:Echo"), "batch": {"envs": 8, "length": 12}, "model": {"hidden": [16]}, "isolate_envs": False}


def plan(**settings):
    return make_plan(Config.parse(SMALL | settings))


def pair(**settings):
    """A learner, and a worker that has its weights."""
    made = plan(**settings)
    learner, worker = Learner(made.learner, torch.device("cpu"), None), Worker(made.worker, (0,))
    worker.load(0, learner.weights())
    return learner, worker


def collect(worker, batch=0, envs=8):
    return worker.collect(Permit(batch, 0, envs))


def learn(learner, *parts, progress=0.0):
    """One update, through the learner's feed."""
    feed = learner.buffer
    for part in parts:
        assert feed.put(feed.stage(part), 0.0) is None
    return learner.update(feed.take(), progress)


def tensors(tree):
    return map_arrays(torch.tensor, tree)


def shake(module, size=0.3):
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(size * torch.randn(parameter.shape, generator=generator))


def clip_by_group(network):
    """Each group's part of its gradient to a norm of 1, and the rest together. Returns the whole norm before."""
    parameters = [it for it in network.parameters() if it.grad is not None]
    whole, parts = torch.nn.utils.get_total_norm([it.grad for it in parameters]), {}
    for name, parameter in network.named_parameters():
        owner = re.match(r"(.*groups|\d+)\.(?:bodies\.|heads\.)?(\d+)\.", name)
        parts.setdefault(owner and owner.groups(), []).append(parameter)
    several = len({owner[1] for owner in parts if owner}) > 1
    for part in parts.values() if several else [parameters]:
        torch.nn.utils.clip_grad_norm_(part, 1)
    return whole


def replayed(batches=1, **settings):
    """An off-policy algorithm whose networks all differ, and a sample that is the last of some batches."""
    learner, worker = pair(**settings)
    batch = [tensors(collect(worker).payload) for _ in range(batches)][-1]
    learner.algorithm.observe(batch, 0, 0.0)
    shake(learner.algorithm)
    rows, envs = batch.steps.status.shape
    return learner.algorithm, Sample(batch, 0, rows - 1, torch.ones(envs))


def train(folder, quiet=True, **settings):
    """A short run in this process. Returns its summary."""
    values = SMALL | {"local": True, "steps": 400, "evaluation": {"episodes": 4}, "run_dir": folder} | settings
    return Trainer(Config.parse(values), quiet=quiet).run()


def played_at_random(name, episodes, **kwargs):
    """The env's spec, and the episodes."""
    spec = (recipe := EnvRecipe(name, kwargs)).probe()
    players = RandomPolicy(spec, 0)
    return spec, to_the_end(Evaluation(recipe, spec, episodes, 0, Stream.EVALUATION).play(players))


def lines(folder):
    """The whole lines of a run's metrics, which may be being written."""
    file = Path(folder) / "metrics.jsonl"
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


def said_in_training(capsys, folder, **settings):
    """What a short run in this process prints."""
    capsys.readouterr()
    train(folder, quiet=False, **settings)
    return capsys.readouterr().out


def rolled_out(worker, envs):
    """A trajectory, as it is before it is sent."""
    return to_the_end(worker.rolling_out(worker.prepare(envs)))


def launched(probed):
    """The steps after the first."""
    return hand_out(check(resolve(probed, Hardware(probed.config.workers or 1))))


def without_processes(monkeypatch):
    """Make trial runs in this process."""
    for module in ("probe", "survey.traits"):
        monkeypatch.setattr(f"marl_ray.launch.{module}.apart", lambda _, trial, *arguments: trial(*arguments))
