"""What lag costs in learning, with plain PPO and with the decoupled loss: MAPPO on the built-in simple_spread.

Worker and learner take turns in one process, and every batch is exactly as old as the bound allows.
"""

from collections import deque
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from statistics import fmean

import torch
from threadpoolctl import threadpool_limits

from marl_ray import Config
from marl_ray.analysis.evaluation import Evaluation
from marl_ray.config.plan import env_recipe
from marl_ray.config.planning import make_plan
from marl_ray.data.seeds import Stream
from marl_ray.engine.learner import Learner
from marl_ray.engine.parts import Permit
from marl_ray.engine.worker import Worker
from marl_ray.support.turns import to_the_end
from tests.making import learn

STEPS, EPISODES = 2_000_000, 2000


def final_return(lag: int, decay: float, seed: int) -> float:
    torch.set_num_threads(1)
    threadpool_limits(1)
    plan = make_plan(Config(max_lag=lag, seed=seed, steps=STEPS, algorithm={"proximal_decay": decay}))
    learner, worker = Learner(plan, torch.device("cpu"), None), Worker(plan, (0,))
    published = deque([(0, learner.weights())], maxlen=lag + 1)
    while learner.env_steps < STEPS:
        worker.load(*published[0])
        learn(learner, worker.collect(Permit(learner.version, 0, plan.batch_envs)))
        published.append((learner.version, learner.weights()))
    evaluation = Evaluation(env_recipe(plan.config), plan.spec, EPISODES, seed, Stream.EVALUATION)
    episodes = to_the_end(evaluation.play(learner.algorithm.policy))
    return episodes.returns.sum(1).mean()


def main() -> None:
    with ProcessPoolExecutor() as pool:
        cases = product((1, 2, 4), (0, 0.889))
        jobs = {case: [pool.submit(final_return, *case, seed) for seed in range(3)] for case in cases}
        for (lag, decay), seeds in jobs.items():
            scores = [job.result() for job in seeds]
            spread = f"{fmean(scores):.1f} ({min(scores):.1f} to {max(scores):.1f})"
            print(f"lag {lag}, proximal_decay {decay}: return {spread}", flush=True)


if __name__ == "__main__":
    main()
