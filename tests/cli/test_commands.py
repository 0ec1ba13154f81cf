import json
import os
import shlex
import subprocess
import sys

import pytest
import ray
import torch

from marl_ray.cli.main import main
from tests.making import train
from tests.toys import toy

BAD = [
    ("--algo mapo", "Did you mean 'mappo'?"),
    ("--env simple_sprad", "Did you mean 'simple_spread'?"),
    ("--env mpe2.simple_spread_v9", "Did you mean 'mpe2.simple_spread_v4'?"),
    ("--env nowhere.py:make", "nowhere.py does not exist"),
    (f"--env {toy('tasks:Eco')}", "Did you mean 'Echo'?"),
    (f"--env {toy('tasks:Echo')} --env-kwargs '{{\"lenght\": 3}}'", "Did you mean 'length'?"),
    (f"--env {toy('faulty:Wordy')}", "the space Text(1, 5"),
    ("--env gym:CartPol-v1", "Did you mean: `CartPole`?"),
    ("--env vmas:balanc", "Did you mean 'balance'?"),
    ("--env simple_tag --score adversaries", "Did you mean 'adversary'?"),
    ("--env simple_tag --set model.frozen=[adversary,agent]", "leaves nothing to learn"),
    ("--set model.frozen=agents", "Did you mean 'agent'?"),
    ("--set model.kwargs.width=3", "model.custom names none"),
    (f"--set model.custom={toy('models:Lopsided')}", "returned features of shape [2, 8]"),
    (f"--rnn gru --set model.custom={toy('models:Counter')}", "keeps its own memory"),
    (f"--algo {toy('tasks:Echo')}", "is not a subclass of marl_ray.OnPolicy"),
    ("--init-from nowhere", "nowhere is not a run folder"),
    (f"--env {toy('tasks:Echo')} --set wrappers=[frame_stak_v1]", "Did you mean 'frame_stack_v1'?"),
    (f"--env {toy('tasks:Echo')} --env-kwargs '{{\"agents\": 1025}}'", "the limit is 1,024"),
    ("--env-kwargs '{\"N\": 3'", "--env-kwargs, line 1 is not valid"),
    ("--env-kwargs '{\"curriculum\": true}'", "use --env mpe2.simple_spread_v4"),
    (f"--algo qmix --env {toy('tasks:Aim')}", "qmix needs discrete actions, but 'gunner_0' has Box"),
    ("--algo vdn --env mpe2.simple_tag_v4", "are on different teams. Try --algo iql"),
    ("--algo qmix --set algorithm.replay_size=10", "less than one batch"),
    ("--algo qmix --set algorithm.replay_size=9000 algorithm.replay_warmup=10000", "learning would never start"),
    ("--algo qmix --local --set algorithm.replay_size=1e11", "GiB. Lower algorithm.replay_size below"),
    ("--algo qmix --rnn gru --set algorithm.sample_length=1", "must equal batch.length"),
    ("--algo qmix --set algorithm.alpha=0.5", "unknown setting 'algorithm.alpha'"),
    ("--env matrix_game --env-kwargs '{\"payoff\": [[1, 2], [3]]}'", "rows should all have one length"),
    ("--wokers 2", "Did you mean '--workers'?"),
    ("--workers 0", "workers cannot be 0"),
    ("--steps 1.5", "steps cannot be 1.5"),
    ("--steps 1,000", "steps cannot be '1,000'"),
    ("--seconds nan", "seconds cannot be 'nan'"),
    ("--rnn rnn", "'none', 'gru', 'lstm' or 'auto'"),
    ("--set gamma=0.9", "Did you mean 'algorithm.gamma'?"),
    ("--set algorithm.gama=0.9", "Did you mean 'algorithm.gamma'?"),
    ("--set algorithm.gamma=1.1", "less than or equal to 1"),
    ("--set algorithm.minibatches=9 batch.envs=8", "Lower it to 8"),
    ("--set batch.envs=65536 batch.length=10000", "the limit is 4 GiB"),
    ("--set sync_interval=3", "Use --max-lag 2"),
    ("--set teams=[[agent_0,agent0]]", "Did you mean 'agent_0'?"),
    ("--set epochs", "has no '='"),
    ("--config spred", "Did you mean 'spread'?"),
    ("--local --address auto", "cannot go with address"),
    ("--resume", "Give --run-dir"),
    ("--run-dir /dev/null/run", "cannot use /dev/null/run"),
    *[("--local --device cuda", "no GPU")] * (not torch.cuda.is_available()),
]


@pytest.mark.parametrize(("words", "message"), BAD, ids=[message for _, message in BAD])
def test_bad_input_exits_2_with_one_line_before_anything_starts(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.setenv("MARL_RAY_RUNS", str(tmp_path))
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("Ray was started"))
    assert main(["train", *shlex.split(words)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ")
    assert message in line
    assert not list(tmp_path.iterdir())


def test_a_policy_trained_on_the_built_in_env_plays_mpe2s_and_no_other(tmp_path, capsys):
    train(tmp_path, env="simple_spread")
    words = ["evaluate", str(tmp_path), "--episodes", "3", "--json", "--env"]
    assert main([*words, "mpe2.simple_spread_v4", "--max-episode-steps", "5"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["episodes"], result["episode_length"]) == (3, 5)
    assert main([*words, "mpe2.simple_v3"]) == 2
    assert "observed Box(-inf, inf, (18,), float32), but the env gives" in capsys.readouterr().err


def test_evaluating_what_is_no_run_is_bad_input(tmp_path, capsys):
    assert main(["evaluate", str(tmp_path)]) == 2
    assert "is not a run folder" in capsys.readouterr().err


def test_a_note_stays_text_on_the_terminal(tmp_path, capsys):
    words = ["--local", "--steps", "1", "--run-dir", str(tmp_path / "a"), "--set", "batch.envs=4"]
    assert main(["train", *words, "--note", "[red]1e3\x1b[2J: no"]) == 0
    assert main(["list", str(tmp_path)]) == 0
    shown = capsys.readouterr().out
    assert shown.count(r"[red]1e3\x1b[2J: no") == 2
    assert "\x1b" not in shown


def test_a_command_outlives_the_reader_of_its_output_and_names_a_full_disk():
    def listed(output):
        ended = subprocess.run(
            [sys.executable, "-m", "marl_ray", "list"], stdout=output, stderr=subprocess.PIPE, text=True
        )
        os.close(output)
        return ended.returncode, ended.stderr

    (reader, pipe), (window, terminal) = os.pipe(), os.openpty()
    os.close(reader)
    os.close(window)
    assert listed(pipe) == listed(terminal) == (0, "")
    assert listed(os.open("/dev/full", os.O_WRONLY)) == (
        1,
        "error: cannot write the output: No space left on device.\n",
    )
