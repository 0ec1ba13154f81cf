"""Starting from a teacher, and learning from logs alone."""

import numpy as np
import pytest

from marl_ray import Config, Trainer, load_policy
from marl_ray.cli.main import main
from marl_ray.data.spec import TAUGHT
from marl_ray.envs.naming import find_factory
from tests.making import collect, lines, pair, said_in_training, train
from tests.toys import toy

VAULT, LOCKSMITH = toy("applied:Vault"), toy("applied:Locksmith")


def record(folder, player, env, episodes, *more):
    assert main(["record", player, "--env", env, "--episodes", str(episodes), "--out", str(folder), *more]) == 0
    return str(folder)


def score(folder, **settings):
    config = Config(run_dir=folder, local=True, learner_threads=1, isolate_envs=False, **settings)
    return Trainer(config, True).run()["evaluation_score"]


def test_a_teacher_with_state_sees_every_step_that_the_policy_takes():
    _, worker = pair(env=VAULT, teacher=LOCKSMITH)
    for _ in range(3):  # across fragments and episodes
        (step,) = collect(worker).payload.steps.groups
        t = step.observations["vector"][:-1, ..., :22].argmax(-1)
        expected = np.array([*find_factory(VAULT).code[:20], 0, 0])[t]
        assert (step.labels[TAUGHT][:-1, ..., 0] == expected)[t < 21].all()


@pytest.mark.parametrize("algo", ["mappo", "a3c", "pqn", "qmix", "masac", "matd3"])
def test_a_teacher_is_gone_from_the_final_objective(algo):
    learner, _ = pair(env=VAULT, teacher="random", algo=algo)
    assert learner.algorithm.policy.imitating() == 1
    learner.algorithm.reach(0.5)
    learner.algorithm.reach(0.1)  # as after a resume with a larger budget
    assert learner.algorithm.policy.imitating() == 0


def test_without_an_env_the_spaces_come_from_the_logs_and_there_is_no_score(tmp_path, capsys):
    data = record(tmp_path / "logs", LOCKSMITH, VAULT, 4)
    folder = tmp_path / "run"
    assert main(["train", "--local", "--algo", "bc", "--data", data, "--steps", "4000", "--run-dir", str(folder)]) == 0
    assert "none: the logs do not tell how good the policy is" in capsys.readouterr().out
    assert not [name for line in lines(folder) for name in line if "score" in name or "return" in name]
    policy, env, total = load_policy(folder), find_factory(VAULT)(), 0
    observations, infos = env.reset(seed=0)
    while env.agents:
        observations, rewards, _, _, infos = env.step(policy.act(observations, infos))
        total += sum(rewards.values())
    assert total == 1
    assert main(["train", "--local", "--resume", "--steps", "5000", "--run-dir", str(folder)]) == 0


@pytest.mark.parametrize(
    ("algo", "env", "more"),
    [
        ("bc", "classic/tictactoe-v3", {"rnn": "gru"}),
        ("cql", toy("tasks:Shifts"), {"rnn": "gru"}),
        ("td3bc", toy("applied:Throttle"), {}),
        ("vdn", VAULT, {}),
    ],
)
def test_logs_with_turns_masks_and_agents_that_leave_train(tmp_path, algo, env, more):
    data = record(tmp_path / "logs", "random", env, 6)
    replay = {} if algo == "bc" else {"algorithm": {"replay_warmup": 1}}
    assert train(tmp_path / "run", algo=algo, env=env, data=data, **more, **replay)["learning_updates"] > 0


def test_training_says_when_it_has_passed_a_baseline(tmp_path, capsys):
    players = {"teacher": toy("applied:keen"), "baseline": [toy("applied:idle")]}
    said = said_in_training(capsys, tmp_path, env=toy("applied:Lottery"), steps=2000, **players)
    assert "passed idle at step" in said
    assert "the run is better than idle: the difference is 1.00" in said
    assert lines(tmp_path)[-1]["evaluation/lead/idle"] == pytest.approx(1, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["mappo", "qmix"])
def test_it_goes_past_a_teacher_that_earns_half(tmp_path, algo):
    assert score(tmp_path, algo=algo, env=VAULT, teacher=LOCKSMITH, steps=60_000) >= 1.8


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "kwargs"), [("cql", {}), ("td3bc", {"continuous": True})])
def test_the_best_policy_is_found_in_logs_of_random_play(tmp_path, algo, kwargs):
    env = toy("demands:Harvest")
    data = record(tmp_path / "logs", "random", env, 500, "--env-kwargs", str(kwargs))
    assert score(tmp_path / "run", algo=algo, env=env, env_kwargs=kwargs, data=data, steps=30_000) >= 1.9
