import json

import pytest

from marl_ray import Config, InputError, Trainer
from marl_ray.analysis.comparison import Protocol, gather
from marl_ray.cli.main import main
from marl_ray.data.stage import FIRST
from marl_ray.runs.folder import find_checkpoint
from tests.making import SMALL, collect, lines, pair, plan, train
from tests.toys import toy

LOCK = toy("as_written:Lock")
DEEPER = [{"env_kwargs": {"depth": 1}, "until_score": 1.2}, {"env_kwargs": {"depth": 4}, "until_score": 1.2}, {}]


def by_steps(*marks):
    depths = [{"env_kwargs": {"depth": depth}} for depth in range(1, len(marks) + 2)]
    return [stage | {"until_steps": mark} for stage, mark in zip(depths, marks, strict=False)] + depths[-1:]


@pytest.mark.slow
def test_a_task_that_fixed_difficulty_does_not_solve_is_solved_with_stages(tmp_path):
    settings = {"env": LOCK, "steps": 12_000, "local": True, "learner_threads": 1}
    fixed, staged = (
        Trainer(Config(run_dir=tmp_path / str(len(stages)), curriculum=stages, **settings), quiet=True).run()
        for stages in ([], DEEPER)
    )
    assert fixed["evaluation_score"] == 0
    assert (staged["evaluation_score"], staged["stage"], staged["stages_left"]) == (2, 3, 0)


def test_the_stage_is_logged_evaluated_saved_and_resumed(tmp_path, capsys):
    train(tmp_path, env=LOCK, curriculum=by_steps(200, 1200), steps=800, quiet=False)
    assert "scores of stage 2. The curriculum has 1 more to go" in capsys.readouterr().out
    assert "did not reach the last stage" in " ".join(gather([tmp_path], Protocol()).warnings)
    before = find_checkpoint(tmp_path).snapshot
    assert main(["evaluate", str(tmp_path), "--json"]) == 0
    played = json.loads(capsys.readouterr().out)
    assert (played["stage"], before.stage.env_kwargs) == (2, {"depth": 2})
    assert played["episode_length"] <= 2

    summary = Trainer(Config(run_dir=tmp_path, resume=True, local=True, steps=1600)).run()
    assert f"stage 2 of 3 from step {before.env_steps:,}" in capsys.readouterr().out
    assert (summary["stage"], summary["stages_left"]) == (3, 0)
    evaluated = [
        (it["evaluation/env_steps"], it["evaluation/stage"]) for it in lines(tmp_path) if "evaluation/stage" in it
    ]
    assert all(stage == 1 + (steps >= 200) + (steps >= 1200) for steps, stage in evaluated)
    assert {stage for _, stage in evaluated} == {1, 2, 3}
    assert lines(tmp_path)[-1]["stage"] == find_checkpoint(tmp_path, best=True).snapshot.stage.number == 3


def test_an_easy_stage_neither_solves_the_run_nor_keeps_the_best_checkpoint(tmp_path):
    stages = [{"env_kwargs": {"depth": 1}, "until_steps": 600}, {"env_kwargs": {"depth": 500}}]
    summary = train(tmp_path, env=LOCK, curriculum=stages, steps=800, target_return=0.1, max_episode_steps=20)
    assert (summary["status"], summary["best_evaluation_score"]) == ("finished", 0)
    assert max(line.get("evaluation/score", 0) for line in lines(tmp_path)) > 0


def test_a_synchronous_run_with_stages_repeats(tmp_path):
    stages = [{"env_kwargs": {"depth": 1}, "until_score": 0.5}, {"env_kwargs": {"depth": 2}}]
    for name in "ab":
        assert train(tmp_path / name, env=LOCK, curriculum=stages, steps=1500, max_lag=0, workers=2)["stage"] == 2
    first, second = (find_checkpoint(tmp_path / name).snapshot.policy for name in "ab")
    assert all((first[key] == second[key]).all() for key in first)


def test_a_callback_changes_the_envs_arguments_for_good(tmp_path):
    def harder(result):
        with pytest.raises(InputError, match="'dept', which the env does not take"):
            trainer.set_env_kwargs({"dept": 3})
        trainer.set_env_kwargs({"depth": 3})

    values = SMALL | {"env": LOCK, "env_kwargs": {"depth": 1}, "local": True, "steps": 3000, "run_dir": tmp_path}
    trainer = Trainer(Config(**values), quiet=True, on_evaluation=harder)
    summary = trainer.run()
    assert (summary["stage"], summary["stage_env_kwargs"]) == (2, {"depth": 3})
    assert lines(tmp_path)[-1]["episode_length"] > 1
    resumed = Trainer(Config(run_dir=tmp_path, resume=True, local=True, steps=3200), quiet=True).run()
    assert (resumed["stage"], resumed["stage_env_kwargs"]) == (2, {"depth": 3})


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([{"env_kwargs": {"size": 2}}, {}], "stage 1 of the curriculum never ends"),
        ([{"until_steps": 5}], "the last stage"),
        ([{"until_steps": 5}, {"until_steps": 5}, {}], "must rise"),
        ([{"until_scor": 5}, {}], "Did you mean 'until_score'"),
        ([{"env_kwargs": {"size": 2}, "until_steps": 5}, {}], "stage 1 of the curriculum does not fit"),
    ],
)
def test_a_curriculum_that_cannot_work_is_refused_at_the_start(stages, message):
    with pytest.raises(InputError, match=message):
        plan(env=toy("as_written:Crowd"), env_kwargs={"size": 3}, curriculum=stages)


def test_changes_at_every_update_still_let_episodes_end():
    _, worker = pair(env_kwargs={"length": 40})
    ended, stages = 0, []
    for number in range(2, 14):
        worker.enter(FIRST._replace(number=number, env_kwargs={"length": 40, "sleep": number * 1e-9}))
        part = collect(worker)
        ended, stages = ended + len(part.episodes.lengths), [*stages, part.stage]
    assert (ended, stages) == (24, [2] * 4 + [6] * 4 + [10] * 4)
