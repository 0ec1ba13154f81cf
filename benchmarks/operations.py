"""How many operations an eager gradient step dispatches with the defaults, through the dense layers that a GPU runs."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.harness import verdict
from marl_ray import Config
from marl_ray.config.planning import make_plan
from marl_ray.engine.learner import Learner
from marl_ray.engine.parts import Permit
from marl_ray.engine.worker import Worker
from marl_ray.nets import kernels

STEPS = {"mappo": ("step", 219), "qmix": ("learn", 304)}  # each one's method, and its target


class Counted(TorchDispatchMode):
    operations = views = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.operations, self.views = self.operations + 1, self.views + function.is_view
        return function(*args, **kwargs or {})


def count(algo: str, method: str) -> Counted:
    plan = make_plan(Config(algo=algo))
    learner, counts = Learner(plan, torch.device("cpu"), None), []
    step = getattr(learner.algorithm, method)

    def counting(*args):
        with Counted() as counted:
            counts.append(counted)
            return step(*args)

    setattr(learner.algorithm, method, counting)
    learner.update([learner.feed.stage(Worker(plan, (0,)).collect(Permit(0, 0, plan.batch_envs)))], 0.0)
    return counts[-1]


def main() -> None:
    kernels.AVAILABLE, checks = False, {}
    for algo, (method, most) in STEPS.items():
        found = count(algo, method)
        checks[f"{algo}, at most {most}: {found.operations}, of which {found.views} are views"] = (
            found.operations <= most
        )
    verdict(checks)


if __name__ == "__main__":
    main()
