import json

import numpy as np
import pytest

from marl_ray.cli.main import main
from marl_ray.maths.interval import paired_difference
from tests.toys import toy

KEEN, IDLE = toy("applied:keen"), toy("applied:idle")
WORDS = ["--env", toy("applied:Lottery"), "--episodes", "40"]


def test_a_difference_of_1_is_found_where_luck_is_worth_100(capsys):
    assert main(["evaluate", KEEN, *WORDS, "--baseline", IDLE, "--baseline", "random", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    idle, chance = found["baselines"][IDLE], found["baselines"]["random"]
    assert np.std(found["scores"]) > 70
    assert [found["score"] - idle["score"], idle["difference"], *idle["interval"]] == pytest.approx([1] * 4, abs=1e-3)
    assert 0 < chance["interval"][0] < chance["difference"] < chance["interval"][1] < 1


@pytest.mark.parametrize(
    ("ours", "theirs", "verdict"),
    [(KEEN, IDLE, "is better"), (IDLE, KEEN, "is worse"), ("random", "random", "too close")],
)
def test_the_table_has_the_envs_metrics_and_a_sentence_ends_it(capsys, ours, theirs, verdict):
    assert main(["evaluate", ours, *WORDS, "--baseline", theirs]) == 0
    *_, metric, sentence = capsys.readouterr().out.splitlines()
    assert metric.split()[:4] == ["env/steps", "1.50", "1.50", "0.00"]
    assert verdict in sentence


def test_equally_good_players_are_seldom_called_different():
    rng = np.random.default_rng(0)
    trials = [paired_difference(*(rng.normal(0, 100, 40) + rng.binomial(2, 0.5, (2, 40)))) for _ in range(1000)]
    assert 20 <= sum(not it.low <= 0 <= it.high for it in trials) <= 70
