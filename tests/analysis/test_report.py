import csv
import json
import re
from itertools import product

import numpy as np
import pytest
import yaml

from marl_ray.analysis.comparison import STEPS
from marl_ray.analysis.curves import common_points
from marl_ray.analysis.statistics import (
    interquartile_band,
    interquartile_mean,
    performance_profile,
    probability_of_improvement,
)
from marl_ray.analysis.styles import styles_for
from marl_ray.cli.main import main

OURS = [np.array([1.0, 4.0, 6.0]), np.array([0.0, 2.0, 9.0])]  # two tasks
THEIRS = [np.array([1.0, 3.0, 5.0]), np.array([-1.0, 1.0, 2.0])]


def resamples(tasks):
    """Every stratified resample, each as likely as any other."""
    return product(*(product(task, repeat=len(task)) for task in tasks))


def test_the_interquartile_mean_and_its_interval_equal_values_worked_out_in_full():
    assert interquartile_mean([np.array([3.0, 100, 1, 5]), np.array([-50.0, 2, 4, 9])]).value == (2 + 3 + 4 + 5) / 4
    every = [np.mean(sorted(a + b)[1:5]) for a, b in resamples(OURS)]
    found = interquartile_mean(OURS)
    assert found.value == (1 + 2 + 4 + 6) / 4
    assert [found.low, found.high] == pytest.approx(np.percentile(every, [2.5, 97.5]), abs=0.26)


def test_the_probability_of_improvement_and_its_interval_equal_values_worked_out_in_full():
    def wins(xs, ys):
        return sum((x > y) + (x == y) / 2 for x in xs for y in ys) / 9

    first, second = ([wins(*it) for it in resamples(pair)] for pair in zip(OURS, THEIRS, strict=True))
    found = probability_of_improvement(OURS, THEIRS)
    assert found.value == pytest.approx((5.5 / 9 + 6.5 / 9) / 2)
    assert [found.low, found.high] == pytest.approx(
        np.percentile(np.add.outer(first, second) / 2, [2.5, 97.5]), abs=0.03
    )


def fake_run(folder, score, **settings):
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(yaml.dump({"algo": "mappo", "env": "tennis"} | settings))
    marks = [{"evaluation/env_steps": t, "evaluation/seconds": t, "evaluation/score": score * t / 2} for t in (1, 2)]
    lines = [json.dumps({"env_steps": t, "seconds": t, "score": 999} | mark) for t, mark in enumerate(marks, 1)]
    (folder / "metrics.jsonl").write_text("\n".join([*lines, '{"to']))
    (folder / "summary.json").write_text('{"status": "finished"}')


def test_runs_are_grouped_by_the_settings_that_differ_and_judged_by_their_evaluations(tmp_path, capsys):
    for seed, env, (algo, lr) in product(range(3), ["tennis", "simple"], [("mappo", 1), ("mappo", 2), ("qmix", 2)]):
        settings = {"algo": algo, "env": env, "algorithm": {"lr": lr, f"only_{algo}": 1}}
        fake_run(tmp_path / "runs" / f"{algo}{lr}{env}{seed}", 10 * lr + seed, seed=seed, **settings)
    assert main(["report", str(tmp_path / "runs"), "--out", str(tmp_path)]) == 0
    rows = list(csv.DictReader((tmp_path / "runs.csv").open()))
    assert {row["method"] for row in rows} == {"mappo, lr=1", "mappo, lr=2", "qmix"}
    page = (tmp_path / "index.html").read_text()
    assert "<td>mappo, lr=1</td><td>3</td><td>11 [10, 12]</td>" in page
    assert "<td>qmix</td><td>mappo, lr=1</td><td>1 [1, 1]</td>" in page
    assert "All tasks" in page
    assert page.count("too few seeds") == capsys.readouterr().out.count("too few seeds") == 6
    assert {file.suffix for file in tmp_path.glob("curves-*")} == {".png", ".pdf"}


def test_names_and_notes_stay_text(tmp_path):
    fake_run(tmp_path / "=1+1<b>", -3, note='@SUM(A1)<script>alert("$x^$")</script>', algo="$\\frac$<i>")
    assert main(["report", str(tmp_path), "--out", str(tmp_path / "out")]) == 0
    page = (tmp_path / "out/index.html").read_text()
    assert not any(markup in page for markup in ("<script", "<b>", "<i>", "http"))
    (row,) = csv.DictReader((tmp_path / "out/runs.csv").open())
    assert (row["run"], row["note"][:5], row["score"]) == ("'=1+1<b>", "'@SUM", "-3.0")


def curve(steps, scheduled=None):
    return np.array([[t, t / 10, t * 2.0, s] for t, s in zip(steps, scheduled or [np.nan] * len(steps), strict=True)])


def test_a_curve_has_the_scheduled_steps_that_all_runs_share():
    x, scores = common_points([curve([11, 22, 33], [10, 20, 30]), curve([12, 31], [10, 30])], STEPS)
    assert (x.tolist(), scores.tolist()) == ([10, 30], [[22, 66], [24, 62]])


def test_no_score_is_made_up_between_or_beyond_measurements():
    assert not len(common_points([curve([10, 20]), curve([500, 1000])], STEPS).x)
    assert not len(common_points([curve([500]), curve([10, 1000])], STEPS).x)
    holed = curve([10, 20, 30, 40, 200, 210, 220])
    assert common_points([curve([15, 100, 205]), holed], STEPS).x.tolist() == [15, 205]


def test_a_curves_band_is_the_bootstrap_interval_of_each_point():
    scores = np.array([[1.0, 4, 6, 2, 9], [0, 3, 3, 8, 1]]).T
    middle, low, high = interquartile_band(scores)
    for point, runs in enumerate(scores.T):
        every = [np.mean(sorted(drawn)[1:4]) for drawn in product(runs, repeat=5)]
        wanted = [np.mean(sorted(runs)[1:4]), *np.percentile(every, [2.5, 97.5])]
        assert [middle[point], low[point], high[point]] == pytest.approx(wanted, abs=0.35)


def test_the_files_are_fit_for_a_paper(tmp_path):
    for seed in range(2):
        fake_run(tmp_path / "runs" / str(seed), 3 + seed, seed=seed, env="my_env & co")
    assert main(["report", str(tmp_path / "runs"), "--out", str(tmp_path)]) == 0
    pdf = (tmp_path / "curves-1.pdf").read_bytes()
    assert (b"/FontFile2" in pdf, b"/Type3" in pdf) == (True, False)
    assert r"{my\_env \& co} & {mappo} & 2 & ${3.5}$$^{*}$ & $[3, 4]$ \\" in (tmp_path / "results.tex").read_text()
    rows = list(csv.DictReader((tmp_path / "curves.csv").open()))
    greedy = [(row["seed"], row["env_steps"], row["score"]) for row in rows if row["kind"] == "greedy"]
    assert (greedy, len(rows)) == ([("0", "1", "1.5"), ("0", "2", "3.0"), ("1", "1", "2.0"), ("1", "2", "4.0")], 8)


def report(folder):
    assert main(["report", str(folder / "runs"), "--out", str(folder)]) == 0
    return (folder / "index.html").read_text(), list(csv.DictReader((folder / "runs.csv").open()))


def test_a_task_on_which_all_runs_tie_is_no_part_of_the_score_over_all_tasks(tmp_path):
    for seed, algo in product(range(2), ["mappo", "qmix"]):
        fake_run(tmp_path / f"runs/a{algo}{seed}", 8 + 1e-9 * seed, env="simple", algo=algo, seed=seed)
        fake_run(tmp_path / f"runs/b{algo}{seed}", algo == "qmix", algo=algo, seed=seed)
    overall = report(tmp_path)[0].partition("All tasks")[2]
    assert "<td>qmix</td><td>2</td><td>1 [1, 1]</td>" in overall
    assert "All runs tie on simple" in overall


def test_the_task_of_a_curriculum_is_its_last_stage(tmp_path):
    for name, settings in {
        "to-9": {"curriculum": [{"env_kwargs": {"size": 3}}, {"env_kwargs": {"size": 9}}]},
        "to-5": {"curriculum": [{"env_kwargs": {"size": 3}}, {"env_kwargs": {"size": 5}}]},
        "plain": {"env_kwargs": {"size": 9}},
        "by-callback": {"env_kwargs": {"size": 3}},
    }.items():
        fake_run(tmp_path / "runs" / name, 1, **settings)
    (tmp_path / "runs/by-callback/summary.json").write_text('{"stage_env_kwargs": {"size": 9}}')
    rows = {row["run"]: row for row in report(tmp_path)[1]}
    assert rows["to-9"]["task"] == rows["plain"]["task"] == rows["by-callback"]["task"] != rows["to-5"]["task"]
    assert len({row["method"] for row in rows.values()}) == 4


def test_a_damaged_file_is_named_and_the_rest_are_reported(tmp_path, capsys):
    for seed in range(3):
        fake_run(tmp_path / f"runs/{seed}", seed, seed=seed)
    (tmp_path / "runs/0/summary.json").write_text('{"status": "fin')
    (tmp_path / "runs/1/metrics.jsonl").write_text("\0\0\n")
    assert [(row["run"], row["status"]) for row in report(tmp_path)[1]] == [("0", "unfinished"), ("2", "finished")]
    said = capsys.readouterr().out
    assert "runs/0/summary.json is damaged" in said
    assert "runs/1/metrics.jsonl is damaged" in said


def test_runs_with_limits_are_plotted_against_their_costs_and_one_that_is_over_is_named(tmp_path):
    for limit, cost in ((2, 2.5), (8, 7.5)):
        fake_run(folder := tmp_path / "runs" / f"limit{limit}", cost, constraints={"fines": limit})
        summary = {"status": "finished", "cost/fines": cost, "limit/fines": limit, "baseline/rule": 3}
        (folder / "summary.json").write_text(json.dumps(summary))
    assert main(["report", str(tmp_path / "runs"), "--out", str(tmp_path)]) == 0
    page = (tmp_path / "index.html").read_text()
    assert page.count("Scores against costs") == page.count("is over its limit") == 1
    assert "limit2 is over its limit: fines is 2.5, and may be 2." in page


@pytest.mark.parametrize(
    ("words", "heading", "value"),
    [
        ([], "IQM of final scores in greedy play,", "-2.5"),
        (["--measure", "max", "--average", "mean"], "Mean of max scores (optimistic) in", "-5"),
        (["--measure", "average"], "IQM of average scores in", "-1.875"),
    ],
)
def test_a_table_of_tasks_by_methods_follows_the_protocol_and_says_which(tmp_path, words, heading, value):
    for seed, score in enumerate([-1, -2, -3, -34]):
        fake_run(tmp_path / "runs" / str(seed), score, seed=seed, env="a|b")
    assert main(["report", str(tmp_path / "runs"), "--out", str(tmp_path), *words]) == 0
    caption, _, head, _, row = (tmp_path / "table.md").read_text().splitlines()
    assert caption.startswith(heading)
    assert head == "| Task | mappo |"
    assert re.fullmatch(rf"\| a\\\|b \| \*\*{value}\*\* \[.*\] \\\* \|", row)
    assert rf"{{a\textbar{{}}b}} & $\mathbf{{{value}}}$" in (tmp_path / "table.tex").read_text()


def test_a_performance_profile_counts_every_task_alike():
    share, low, high = performance_profile([np.array([0.0, 1.0]), np.array([1.0, 2, 2, 3])], np.array([-1, 0.5, 2, 3]))
    assert share.tolist() == [1, (1 / 2 + 1) / 2, (0 + 1 / 4) / 2, 0]
    assert (low[1], high[1]) == (0.5, 1)


def report_of_two_tasks(folder, *words):
    for env, (algo, score), seed in product("ab", {"mappo": 2, "qmix": 6}.items(), range(2)):
        if not (run := folder / "runs" / f"{env}{algo}{seed}").exists():
            fake_run(run, score, env=env, algo=algo, seed=seed, evaluation={"play": "greedy"})
    return main(["report", str(folder / "runs"), "--out", str(folder), *words])


def test_names_and_known_bounds_reach_every_file(tmp_path):
    assert not report_of_two_tasks(
        tmp_path, "--name", "mappo=Ours, tuned", "a=Easy", "--bounds", "Easy=0,10", "b=-2,14"
    )
    assert "| Task | Ours, tuned | qmix |" in (tmp_path / "table.md").read_text()
    assert f"{(0.2 + 0.25) / 2}" in (tmp_path / "index.html").read_text()
    assert all((tmp_path / f"{name}.pdf").exists() for name in ("task-1", "task-2", "profiles"))
    runs = json.loads((tmp_path / "marl_eval.json").read_text())["marl_ray"]["Easy"]["Ours; tuned"]
    steps = {f"step_{t}": {"step_count": t, "return": [t]} for t in (1, 2)}
    assert runs == dict.fromkeys(("run_0", "run_1"), steps | {"absolute_metrics": {"return": [2]}})


@pytest.mark.parametrize(
    ("words", "why"),
    [
        (["--name", "mapo=X"], "mappo"),
        (["--name", "mappo=qmix"], "count as seeds"),
        (["--name", "a=b"], "count as seeds"),
        (["--name", "mappo"], "OLD=NEW"),
        (["--bounds", "c=0,1"], "no task here"),
        (["--bounds", "a=1,0"], "lower bound"),
    ],
)
def test_a_name_or_a_bound_that_would_mislead_is_refused(tmp_path, capsys, words, why):
    assert report_of_two_tasks(tmp_path, *words) and why in capsys.readouterr().err


def test_runs_that_played_in_other_ways_are_not_seeds_of_one_method(tmp_path):
    for play in ("greedy", 0.05):
        fake_run(tmp_path / "runs" / str(play), 1, evaluation={"play": play})
    assert not main(["report", str(tmp_path / "runs"), "--out", str(tmp_path)])
    assert "evaluation.play=0.05 | mappo, evaluation.play=greedy" in (tmp_path / "table.md").read_text()


def test_every_table_marks_a_broken_limit_and_curves_say_how_they_were_played(tmp_path):
    for name, cost in {"kept": 5, "over": 7}.items():
        fake_run(tmp_path / "runs" / name, cost, algo=name)
        summary = {"status": "finished", "evaluation_play": "sampled", "cost/fines": cost, "limit/fines": 6}
        (tmp_path / "runs" / name / "summary.json").write_text(json.dumps(summary))
    assert not main(["report", str(tmp_path / "runs"), "--out", str(tmp_path)])
    assert r"| 5 \* | **7** \*! |" in (tmp_path / "table.md").read_text()
    for file in ("table.tex", "results.tex"):
        text = (tmp_path / file).read_text()
        assert (text.count("^{*!}"), text.count("^{*}"), "! is over a limit." in text) == (1, 1, True)
    assert {row["kind"] for row in csv.DictReader((tmp_path / "curves.csv").open())} == {"sampled", "training"}


def test_no_two_of_many_methods_look_alike():
    for count in (12, 30):
        styles = styles_for(list(map(str, range(count)))).values()
        assert len({it.colour for it in styles}) == len({it.phase for it in styles}) == count


def test_each_evaluation_is_labelled_by_how_it_was_played(tmp_path):
    fake_run(run := tmp_path / "run", 4)
    first, *rest = (run / "metrics.jsonl").read_text().split("\n")
    (run / "metrics.jsonl").write_text("\n".join([json.dumps(json.loads(first) | {"evaluation/sampled": 1}), *rest]))
    assert not main(["report", str(run), "--out", str(tmp_path)])
    kinds = [row["kind"] for row in csv.DictReader((tmp_path / "curves.csv").open())]
    assert kinds == ["sampled", "greedy", "training", "training"]
