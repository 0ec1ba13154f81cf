"""What each of two learner processes does in test_learners.py, and what one does alone."""

import numpy as np
import torch

from marl_ray.algorithms.off_policy import Sample
from marl_ray.data.status import Status
from marl_ray.data.trajectory import map_arrays
from marl_ray.learner.learner import Learner
from marl_ray.learner.peers import LOOPBACK, Group, open_store
from marl_ray.optim.optimiser import Optimiser
from marl_ray.rollout.worker import Worker
from marl_ray.support.errors import PeerLostError
from tests.making import collect, pair, plan, shake, tensors
from tests.toys import toy

SOON = {"replay_warmup": 1, "replay_ratio": 8, "sample_size": 16, "sample_length": 12}
ON_ONE_BATCH = {
    "ppo": {"env": toy("tasks:Shifts"), "rnn": "gru", "algorithm": {"epochs": 1, "minibatches": 1}},
    "qmix": {"algo": "qmix", "env": toy("tasks:Shifts")},
    "maddpg": {"algo": "maddpg", "env": toy("tasks:Aim")},
    "pqn": {"algo": "pqn", "env": toy("tasks:Shifts"), "algorithm": {"epochs": 1, "minibatches": 1}},
    "happo": {"algo": "happo", "env": toy("sets:Market"), "algorithm": {"epochs": 1, "minibatches": 1}},
}
WHOLE_RUNS = {
    "ppo": {"env": toy("tasks:Shifts")},
    "qmix": {"algo": "qmix", "env": toy("tasks:Shifts"), "algorithm": SOON | {"priority_exponent": 0.6}},
    "matd3": {"algo": "matd3", "env": toy("tasks:Aim"), "algorithm": SOON},
    "masac": {"algo": "masac", "env": toy("tasks:Aim"), "algorithm": SOON},
    "batch norm": {"model": {"custom": toy("models:Regularised")}},
}


def uneven_batch(worker):
    """Most rows of its last four envs do not count, and one group has none there at all."""
    batch = tensors(collect(worker).payload)
    for index, group in enumerate(batch.steps.groups):
        group.status[0 if index else 3 :, 4:] = Status.ABSENT
    batch.steps.status[3:, 4:] = Status.TERMINATED
    return batch


def gradients(learner, batch):
    """Those of one step, and the state after it."""
    algorithm, found = learner.algorithm, []
    shake(algorithm, 0.1)
    for optimiser in [it for it in algorithm.modules() if isinstance(it, Optimiser)]:
        optimiser.descend = lambda it, lr, descend=optimiser.descend: (found.append(it.numpy()), descend(it, lr))[1]
    if algorithm.learns_from == "replay":
        algorithm.observe(batch, 0, 0.0)
        algorithm.learn(Sample(batch, 0, 12, torch.ones(batch.version.shape[1])), 0.0)
    else:
        algorithm.update(batch, 0.0, torch.Generator())
    # A spread is a quantile, of which two learners take the mean. It only decides what counts as huge.
    return found, {name: it.numpy() for name, it in algorithm.state_dict().items() if not name.endswith(".usual")}


def alone(name):
    learner, worker = pair(**ON_ONE_BATCH[name])
    return gradients(learner, uneven_batch(worker))


def as_one_of_two(rank, port):
    torch.set_num_threads(1)
    group = Group(open_store(LOOPBACK, port, 60), rank, 2, LOOPBACK, "gloo", 60, b"secret")
    group.connect()
    found = {}
    for name, settings in ON_ONE_BATCH.items():
        learner, worker = pair(**settings)
        found[name] = gradients(learner, map_arrays(lambda it: it[:, 4 * rank : 4 * rank + 4], uneven_batch(worker)))
    return found, {name: whole_run(settings, group) for name, settings in WHOLE_RUNS.items()}


def joining(rank, port):
    """With a secret of its own."""
    try:
        Group(open_store(LOOPBACK, port, 60), rank, 2, LOOPBACK, "gloo", 60, bytes([rank]))
    except PeerLostError as error:
        return str(error)


def whole_run(settings, group):
    """Each update and the state after it, and whether the learners ever had to be made to agree.

    The second learner alone gets an infinite reward in the last update.
    """
    made, differed, history = plan(**settings, learners=2), [], []
    learner, worker = (
        Learner(made.learner, torch.device("cpu"), None, peers=group),
        Worker(made.worker, (0, group.rank)),
    )
    group.agree = lambda vector: (differed.append(Group.agree(group, vector)), differed[-1])[1]
    for version in range(9):
        worker.load(version, learner.weights())
        part = collect(worker, version, made.buffer.envs)
        if version == 8 and group.rank:
            part.payload.steps.groups[0].rewards[:] = np.inf
        update = learner.update([learner.buffer.stage(part)], 0.0)
        history.append((update._replace(episodes=len(update.episodes.lengths)), vars(learner.snapshot())))
    return history, any(differed)
