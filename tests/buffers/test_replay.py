import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from marl_ray.algorithms.off_policy import Sample
from marl_ray.buffers.priorities import SumTree
from marl_ray.buffers.sampling import Replay
from marl_ray.cli.main import main
from marl_ray.data.status import Status
from marl_ray.data.trajectory import VECTOR
from marl_ray.runs.folder import find_checkpoint
from tests.making import (
    collect,
    learn,
    lines,
    pair,
    plan,
    shake,
    tensors,
    train,
)
from tests.toys import toy

ENDLESS = {"algo": "qmix", "env": toy("faulty:Endless")}


def evenly(count):
    return (torch.arange(count, dtype=torch.float64) + 0.5) / count


def numbered(batches, **algorithm):
    """A replay in which each row's reward is 1000 x its batch + 100 x its env + its place."""
    settings = ENDLESS | {"algorithm": {"replay_warmup": 1} | algorithm}
    replay, worker = Replay(plan(**settings).buffer.replay), pair(**settings)[1]
    for batch in range(batches):
        part = collect(worker)
        numbers = 1000 * batch + 100 * np.arange(8) + np.arange(13)[:, None]
        part.payload.steps.groups[0].rewards[:] = numbers[..., None]
        replay.insert(tensors(part.payload), part.origin)
    return replay


def numbers(drawn):
    return drawn.batch.steps.groups[0].rewards[..., 0].numpy()


def test_every_stored_transition_is_equally_likely_and_the_oldest_leave_first():
    replay = numbered(3, replay_size=2 * 96, sample_length=1)
    first, second = numbers(replay.draw(evenly(192), 0.0))
    assert sorted(first) == [1000 * batch + 100 * env + t for batch in (1, 2) for env in range(8) for t in range(12)]
    assert (second == first + 1).all()


def test_an_n_step_transition_at_the_end_of_a_slot_bootstraps_from_its_last_row():
    drawn = numbered(1, sample_length=1, n_step=3).draw(torch.tensor([10.5 / 96]).double(), 0.0)
    assert numbers(drawn)[:3, 0].tolist() == [10, 11, 12]
    assert drawn.batch.steps.status[:3, 0].tolist() == [Status.ACTIVE, Status.ACTIVE, Status.TRUNCATED]


def test_the_stated_memory_is_what_the_arrays_take():
    made = plan(**ENDLESS, algorithm={"replay_size": 1200})
    stored = Replay(made.buffer.replay)._store
    assert stored.nbytes == made.buffer.replay.bytes
    assert stored.rows.steps.groups[0].observations[VECTOR].shape == (100, 13, 2, 3)


@given(st.lists(st.sampled_from([0.0, 0.5, 1.0, 7.0]), min_size=1, max_size=1100).filter(any))
def test_the_sum_tree_draws_what_a_running_sum_would(priorities):
    tree = SumTree(len(priorities))
    tree.set(torch.arange(len(priorities)), torch.tensor(3.0).double())
    tree.set(torch.arange(len(priorities)), torch.tensor(priorities).double())
    uniform = np.random.default_rng(0).random(200)
    assert (
        tree.draw(torch.tensor(uniform)).tolist()
        == np.searchsorted(np.cumsum(priorities), (1 - uniform) * sum(priorities)).tolist()
    )


def test_priorities_set_the_chances_and_importance_weights_undo_them():
    replay = numbered(1, priority_exponent=0.5, importance_exponent=0.5)
    replay.prioritise(torch.arange(8), torch.tensor([81.0, *[9.0] * 7]))
    drawn = replay.draw(evenly(1000), 0.0)
    assert np.bincount(drawn.sequences).tolist() == pytest.approx([300, *[100] * 7], abs=1)
    assert drawn.weights[drawn.sequences == 0].numpy() == pytest.approx(3**-0.5, rel=1e-3)
    assert replay.draw(evenly(1000), 1.0).weights[drawn.sequences == 0].numpy() == pytest.approx(1 / 3, rel=1e-3)


@pytest.mark.parametrize("env", ["faulty:Endless", "tasks:Shifts"])
@torch.no_grad()
def test_stored_memory_with_burn_in_gives_the_values_that_the_worker_acted_on(env):
    model = {"hidden": [8], "last_action": True}
    settings = {"algo": "iql", "env": toy(env), "rnn": "gru", "model": model, "algorithm": {"epsilon_start": 0.3}}
    (learner, worker), replay = pair(**settings), Replay(plan(**settings).buffer.replay)
    algorithm = learner.algorithm
    algorithm.policy.observe(tensors(collect(worker).payload).steps)
    shake(algorithm.policy)
    worker.load(0, {name: it.numpy() for name, it in algorithm.policy.state_dict().items()})
    for _ in range(3):
        part = collect(worker)
        replay.insert(tensors(part.payload), part.origin)
    drawn = replay.draw(evenly(24), 0.0)
    batch = drawn.batch
    sample = Sample(batch, drawn.burn_in, 12, torch.ones(24))
    assert drawn.burn_in == 3
    utilities = [run.distribution for run in sample.unroll(algorithm.policy, algorithm.policy.inputs(batch))]
    for values, group, did in zip(utilities, batch.steps.groups, batch.decisions, strict=True):
        acted = group.status[3:-1] == Status.ACTIVE
        replayed = values.log_prob(torch.cat([did.actions[3:], did.actions[:1]]))[:-1]
        torch.testing.assert_close(replayed[acted], did.log_probs[3:][acted])


def test_a_burn_in_never_comes_from_another_workers_envs_or_from_an_overwritten_slot():
    settings = ENDLESS | {"rnn": "gru", "algorithm": {"replay_size": 2 * 96, "replay_warmup": 1}}
    replay, worker = Replay(plan(**settings).buffer.replay), pair(**settings)[1]
    linked = []
    for origin in [(0, 1), (0, 2), (1, 3), (0, 4)]:
        replay.insert(tensors(collect(worker).payload), origin)
        linked.append(replay.draw(evenly(16), 0.0).burn_in > 0)
    assert linked == [False, True, False, False]


@pytest.mark.parametrize("workers", [1, 8])
def test_the_replay_ratio_does_not_depend_on_the_workers(tmp_path, workers):
    settings = {"replay_ratio": 3, "replay_warmup": 200, "sample_size": 16}
    train(tmp_path, algo="vdn", workers=workers, worker_cpus=0.1, steps=4000, algorithm=settings)
    last = lines(tmp_path)[-1]
    steps = find_checkpoint(tmp_path).snapshot.learner["gradient_steps"]
    assert (last["workers"], steps) == (workers, int((last["updates"] - 2) * 3 * 8 / 16))
    assert last["replay_ratio"] == pytest.approx(3, rel=0.1)


@pytest.mark.parametrize(
    ("saved", "said", "learns"),
    [(True, "the replay is back, with 480 steps", True), (False, "fills it to 480 steps", False)],
)
def test_a_resumed_run_has_its_replay_back_or_refills_it_before_it_learns(tmp_path, capsys, saved, said, learns):
    algorithm = {"save_replay": saved, "replay_warmup": 300}
    train(tmp_path, **ENDLESS, steps=480, algorithm=algorithm, evaluation={"episodes": 0})
    before = find_checkpoint(tmp_path).snapshot
    assert main(["train", "--local", "--resume", "--run-dir", str(tmp_path), "--steps", "600"]) == 0
    after = find_checkpoint(tmp_path).snapshot
    assert said in capsys.readouterr().out
    assert (after.learner["gradient_steps"] > before.learner["gradient_steps"] > 0) == learns
    assert after.policy["groups.0.head.epsilon"] == before.policy["groups.0.head.epsilon"] == pytest.approx(0.05)


@pytest.mark.parametrize(
    ("settings", "algorithm", "rows"),
    [
        ({"steps": 210_000}, {}, 21_000),
        ({}, {}, 21_000),
        ({}, {"priority_exponent": 0.6}, 21_000),
        ({}, {"replay_size": 28_800}, 23_040),
    ],
)
def test_a_replay_keeps_the_latest_tenth_of_any_kind_of_budget_unless_its_size_is_set(settings, algorithm, rows):
    learner, worker = pair(**ENDLESS, **settings, algorithm=algorithm | {"replay_ratio": 0.02})
    for version in range(240):
        worker.load(version, learner.weights())
        learn(learner, collect(worker, version), progress=96 * (version + 1) / 210_000)
    replay = learner.buffer.replay
    assert replay.rows == pytest.approx(rows, abs=12)
    assert replay.draw(evenly(400), 0.0).batch.version.min() == 240 - -(-replay.rows // 96)
