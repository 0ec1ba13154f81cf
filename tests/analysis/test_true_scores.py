"""Every episode has a seed of its own, and an interval holds the true score as often as it says."""

import json
from contextlib import closing

import numpy as np
import pytest

from marl_ray.cli.main import main
from marl_ray.data.seeds import Stream
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.random_play import RandomPolicy
from marl_ray.maths.interval import mean_interval
from marl_ray.rollout.evaluation import Evaluation
from marl_ray.support.turns import to_the_end
from tests.making import train
from tests.toys import toy

DAYS = toy("scored:Days")


def scores_of(env, episodes, seed=0, copies=None, player=0, **kwargs):
    spec = (recipe := EnvRecipe(env, kwargs)).probe()
    with closing(Evaluation(recipe, spec, episodes, seed, Stream.EVALUATION, copies)) as evaluation:
        return to_the_end(evaluation.play(RandomPolicy(spec, player))).returns.sum(1)


@pytest.mark.parametrize("seeding", ["usual", "sticky", "numpy", "python"])
def test_episode_k_starts_alike_whoever_plays_it_and_beside_however_many(seeding):
    first, second = (scores_of(DAYS, 20, copies=copies, player=copies, seeding=seeding) for copies in (1, 8))
    assert first.tolist() == second.tolist()
    assert scores_of(DAYS, 7, seeding=seeding).tolist() == first[:7].tolist()
    assert len({*first, *scores_of(DAYS, 20, seed=1, seeding=seeding)}) == 40


@pytest.mark.parametrize("env", ["simple_spread", "spiel:leduc_poker", "spiel:negotiation"])
def test_so_do_those_of_batched_envs(env):
    def starts(copies):
        spec = (recipe := EnvRecipe(env)).probe()
        evaluation, found = Evaluation(recipe, spec, 12, 0, Stream.EVALUATION, copies), []
        for _ in evaluation.play(RandomPolicy(spec, copies)):
            if not evaluation.runner.stepper.ages.any() and evaluation.played.episodes == len(found):
                found += [it.tobytes() for it in evaluation.runner.row.groups[0].observations["vector"]]
        return found

    assert starts(1) == starts(12)
    assert len(set(starts(12))) > 4


def test_copies_that_were_all_made_with_one_seed_are_not_counted_as_many():
    assert len(set(scores_of(DAYS, 24, seeding="ignored"))) == 24


def test_no_training_episode_repeats_under_a_sticky_seed(tmp_path):
    kwargs = {"seeding": "sticky", "log": str(tmp_path / "days")}
    train(tmp_path / "run", env=DAYS, env_kwargs=kwargs, workers=2, evaluation={"episodes": 0})
    days = (tmp_path / "days").read_text().splitlines()
    assert len(set(days)) == len(days) >= 100


@pytest.mark.parametrize("kwargs", [{"seeding": "sticky"}, {"uneven": True}])
def test_the_interval_holds_the_truth_in_90_to_99_of_100_trials(kwargs):
    intervals = [mean_interval(scores_of(DAYS, 40, seed, **kwargs)) for seed in range(100)]
    assert 90 <= sum(low < -2 < high for low, high in intervals) <= 99


@pytest.mark.parametrize(
    ("draw", "truth", "count"),
    [
        (lambda rng, n: rng.normal(size=n), 0, 3),
        (lambda rng, n: rng.random(n) < 0.05, 0.05, 100),
        (lambda rng, n: -rng.exponential(size=n), -1, 32),
        (lambda rng, n: rng.lognormal(size=n), np.exp(0.5), 100),
    ],
)
def test_it_does_with_few_episodes_rare_wins_and_long_tails(draw, truth, count):
    rng = np.random.default_rng(0)
    intervals = [mean_interval(draw(rng, count).astype(float)) or (0, 0) for _ in range(2000)]
    assert 0.925 < np.mean([low < truth < high for low, high in intervals]) < 0.99


def test_evaluate_lists_each_score_and_gives_no_error_bar_to_identical_ones(tmp_path, capsys):
    train(tmp_path, env=DAYS)
    assert main(["evaluate", str(tmp_path), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (len(set(result["scores"])), np.mean(result["scores"])) == (100, pytest.approx(result["score"]))
    assert result["interval"] == pytest.approx(mean_interval(np.array(result["scores"])))
    assert main(["evaluate", str(tmp_path), "--env", toy("scored:Days"), "--env-kwargs", '{"length": 1}']) == 0
    assert "95% interval" in capsys.readouterr().out
    train(tmp_path / "same", env=toy("scored:Phases"))
    assert main(["evaluate", str(tmp_path / "same")]) == 0
    said = capsys.readouterr().out
    assert "all 100 episodes scored the same" in said
    assert "+-" not in said
