"""A run is scored, and handed out, in the way of playing that is better."""

import json

import numpy as np
import onnxruntime
import pytest

from marl_ray import load_policy
from marl_ray.cli.main import main
from tests.making import said_in_training, train
from tests.toys import toy

CORRIDOR = {"env": toy("demands:Corridor"), "evaluation": {"episodes": 16, "seconds": 1000}}


@pytest.mark.parametrize("algo", ["mappo", *(pytest.param(it, marks=pytest.mark.slow) for it in ("iql", "isac"))])
def test_where_greedy_play_is_stuck_every_path_samples(tmp_path, capsys, algo):
    settings = {"mappo": {}, "iql": {"epsilon_final": 0.5}, "isac": {}}[algo]
    assert ", sampled " in said_in_training(capsys, tmp_path, algo=algo, algorithm=settings, **CORRIDOR)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["evaluation_play"], summary["evaluation_score"] > 3) == ("sampled", True)
    for flags, score in ([], summary["evaluation_score"]), (["--best"], summary["evaluation_score"]), (["--greedy"], 0):
        assert main(["evaluate", str(tmp_path), "--episodes", "16", "--json", *flags]) == 0
        assert json.loads(capsys.readouterr().out)["score"] == score
    policy = load_policy(tmp_path, seed=0)
    assert {policy.act({"agent_0": np.eye(3)[0]})["agent_0"] for _ in range(100)} == {0, 1}
    assert main(["export", str(tmp_path), "--onnx", str(tmp_path / "it.onnx")]) == 0
    feed = {"agent.observation": np.tile(np.float32([1, 0, 0]), (100, 2, 1)), "agent.mask": np.ones((100, 2, 2), bool)}
    (actions,) = onnxruntime.InferenceSession(tmp_path / "it.onnx").run(None, feed)
    assert set(actions[:, 0]) == {0, 1}


def test_greedy_play_stays_where_it_is_as_good_or_is_asked_for(tmp_path):
    assert train(tmp_path / "learned", steps=3000)["evaluation_play"] == "greedy"
    asked = train(tmp_path / "asked", env=CORRIDOR["env"], evaluation={"play": "greedy", "episodes": 4})
    assert (asked["evaluation_play"], asked["evaluation_score"]) == ("greedy", 0)
