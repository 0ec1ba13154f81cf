"""Who plays whom, what is learned from, and what a checkpoint keeps of it."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from marl_ray import Config, InputError, Trainer, load_policy
from marl_ray.data.episodes import Episodes
from marl_ray.data.status import acts
from marl_ray.data.trajectory import VECTOR, rows
from marl_ray.models.state import distinct_state
from marl_ray.rollout.mapping import Player, PolicyMapping
from marl_ray.rollout.messages import Fragment, Games, Opponent
from marl_ray.rollout.seating import LEAGUE
from marl_ray.rollout.worker import Worker
from marl_ray.runs.folder import find_checkpoint
from marl_ray.selfplay.past import evenly_spread, unpack_policies
from marl_ray.selfplay.sides import find_sides
from tests.making import (
    collect,
    lines,
    pair,
    plan,
    said_in_training,
    shake,
    tensors,
    train,
)
from tests.toys import toy

QUIZ, STAKES = toy("games:Quiz"), toy("games:Stakes")


def against_a_snapshot(**settings):
    learner, worker = pair(**{"env": QUIZ, "self_play": {"pool_share": 0.6}} | settings)
    worker.seating.meet([Opponent(0, learner.pool.snapshots[0])], lambda ticket: ticket)
    return learner, [collect(worker) for _ in range(2)][-1]


def test_the_env_gets_an_opponents_actions_in_its_seats_alone_and_for_whole_episodes():
    made = plan(env=QUIZ, self_play={"pool_share": 0.7, "opponents": toy("games:stubborn")}, batch={"length": 60})
    worker = Worker(made.worker, (0,))
    worker.seating.meet([Opponent(-1, None)], None)
    part = collect(worker, envs=32)
    (step,), (decisions,), own = part.payload.steps.groups, part.payload.decisions, part.payload.own
    acted, received = acts(step.status[:-1]), step.observations[VECTOR][1:, ..., 1]
    np.testing.assert_array_equal(received[acted], np.where(own[:-1], decisions.actions, [2, 2, 1, 1])[acted])
    assert (own[1:] == own[:-1])[acted].all()
    last_rows = own[~acts(part.payload.steps.status)]
    assert set(map(tuple, last_rows.astype(int).tolist())) == {(1, 1, 1, 1), (1, 1, 0, 0), (0, 0, 1, 1)}
    np.testing.assert_array_equal(part.games.pooled, ~last_rows.all(1))
    np.testing.assert_array_equal(part.games.sides[part.games.pooled], ~last_rows[part.games.pooled, 0])
    assert part.games.pooled.mean() == pytest.approx(0.7, abs=0.08)


def test_an_opening_is_random_for_both_sides_and_is_not_learned_from():
    made = plan(env="spiel:connect_four", self_play={"opening_moves": 4}, batch={"length": 6})
    worker = Worker(made.worker, (0,))
    trajectory = collect(worker, envs=400).payload
    own, (step,), (decisions,) = trajectory.own, trajectory.steps.groups, trajectory.decisions
    assert (own[..., 0] == own[..., 1]).all()
    assert (own[1:] >= own[:-1]).all()
    np.testing.assert_allclose(np.bincount((~own[..., 0]).sum(0)) / 400, [0.5, *[0.125] * 4], atol=0.06)
    played = np.array([state.history() for state in worker._runner.stepper.env._states]).T
    agreed = played == (decisions.actions * acts(step.status[:-1])).sum(-1)
    assert agreed[own[:-1, :, 0]].all()
    assert agreed[~own[:-1, :, 0]].mean() < 0.3


def test_a_guest_keeps_its_own_memory_and_normaliser():
    made = plan(env=QUIZ, rnn="gru", self_play=True)
    host, guest = made.algorithm.make_policy(), made.algorithm.make_policy()
    shake(guest, 1.0)
    guest.actors[0].normaliser.shift.fill_(0.7)
    steps = collect(Worker(made.worker, (0,))).payload.steps
    mapping, memory, red = (
        PolicyMapping(made.spec, 8, host, None),
        guest.blank_memory(8),
        find_sides(made.spec)[0].seats,
    )
    mapping.seat(Player(guest), np.array([1, 4]), red)
    differed = False
    for t in range(len(steps.status)):
        row = rows(steps, t)
        (alone,), (mixed,) = guest.act(row, memory, None), mapping.act(row)
        memory, seated = [alone.memory], ~mapping.own
        np.testing.assert_array_equal(mixed.env_actions, np.where(seated, alone.env_actions, mixed.actions))
        differed |= (mixed.env_actions != mixed.actions).any()
    assert differed


@pytest.mark.parametrize("algo", ["mappo", "ippo"])
@pytest.mark.parametrize("kwargs", [{}, {"unlike": True, "declared": True}])
def test_an_opponents_steps_change_nothing_that_is_learned(algo, kwargs):
    def learned(spoil):
        learner, part = against_a_snapshot(algo=algo, env_kwargs=kwargs)
        batch = tensors(part.payload)
        assert 0.5 < batch.own.float().mean() < 0.9
        for step, decisions, where in zip(
            batch.steps.groups, batch.decisions, learner.algorithm.spec.slices, strict=True
        ):
            spoiled = spoil(batch.own[..., where])
            step.rewards[spoiled] += 5
            decisions.actions[spoiled[:-1]], decisions.log_probs[spoiled[:-1]] = 0, -3
            if algo == "ippo":  # a central critic may look at what an opponent sees
                step.observations[VECTOR][spoiled] += 5
        metrics = learner.algorithm.update(batch, 0.0, torch.Generator().manual_seed(0))
        return torch.cat([it.flatten() for it in (*distinct_state(learner.algorithm).values(), *metrics.values())])

    clean = learned(torch.zeros_like)
    torch.testing.assert_close(learned(torch.logical_not), clean, rtol=0, atol=0)
    assert not torch.allclose(learned(torch.clone), clean)


def test_opponents_are_drawn_by_how_often_they_win():
    made = plan(env=STAKES, self_play={"snapshot_updates": 1})
    league = made.learner.make_pool({})
    for version in range(3):
        league.advance(version, dict)
    # The learner beats 0 from the second side, loses to 1 from the first, and has not met 2.
    games = Games(np.array([True] * 20 + [False]), np.array([0, 1] * 10 + [2]), np.array([1, 0] * 10 + [0]))
    league.see([Fragment(None, None, 0, 0, Episodes(np.array([[-1.0, 1.0]] * 21), np.ones(21), {}), games=games)])
    count = sum(0.99**age for age in range(10))
    weights = np.array([1 - (count + 0.5) / (count + 1), 1 - 0.5 / (count + 1), 0.5]) ** 2
    assert list(league.probs().values()) == pytest.approx(weights / weights.sum())
    drawn = Counter(who for version in range(500) for who in league.draw(version))
    assert drawn[1] / drawn.total() == pytest.approx(weights[1] / weights.sum(), abs=0.03)


@given(st.integers(1, 30), st.integers(1, 300))
def test_the_pool_is_bounded_and_spread_over_the_run(most, count):
    kept = []
    for version in range(count):
        kept = evenly_spread([*kept, version], most)
    assert (len(kept), kept[-1]) == (min(most, count), count - 1)
    if most > 1:
        assert kept[0] == 0
        assert np.diff(kept).max(initial=0) <= max(1, 2.5 * count / (most - 1))


@pytest.mark.parametrize(
    ("env", "self_play", "share"),
    [
        ("spiel:kuhn_poker", True, 0),
        ("simple_tag", True, 0),
        ("spiel:tic_tac_toe", True, 0.2),
        ("spiel:kuhn_poker", {"opponents": "random"}, 0.2),
        ("spiel:kuhn_poker", {"pool_share": 0.2}, 0.2),
    ],
)
def test_the_pool_is_played_where_no_magnet_holds_the_policy_or_where_it_is_asked_for(env, self_play, share):
    assert plan(env=env, self_play=self_play).config.self_play.pool_share == share


def test_a_snapshot_is_fetched_once():
    learner, worker = pair(env=QUIZ, self_play=True)
    fetched = []
    for drawn in ([0, 0, 20], [20, 40], [0, 40]):
        worker.seating.meet([Opponent(it, it) for it in drawn], lambda it: fetched.append(it) or learner.weights())
    assert fetched == [0, 20, 40]


def test_pool_results_magnet_and_ladder_survive_a_resume(tmp_path):
    settings = {"env": QUIZ, "self_play": {"snapshot_updates": 2, "pool_share": 0.5}, "max_lag": 0}
    settings |= {"evaluation": {"episodes": 2, "steps": 300}, "algorithm": {"magnet_updates": 1000}}
    train(tmp_path, steps=1500, **settings)
    before = find_checkpoint(tmp_path)
    train(tmp_path, steps=1700, resume=True, **settings)
    after = find_checkpoint(tmp_path)
    old, new = (unpack_policies(it.snapshot.learner, LEAGUE) for it in (before, after))
    assert 5 < len(old) < len(new)
    kept = [name for name in before.snapshot.learner if name.startswith((LEAGUE, "magnet.")) and "results" not in name]
    assert any(name.startswith("magnet.") for name in kept)
    for name in kept:
        np.testing.assert_array_equal(after.snapshot.learner[name], before.snapshot.learner[name])
    games = [it.snapshot.learner[f"{LEAGUE}results"][:, 2].sum() for it in (before, after)]
    assert games[1] > games[0] > 100
    assert min(unpack_policies(after.ladder)) == min(unpack_policies(before.ladder))
    with pytest.raises(InputError, match="self_play cannot be turned off on resume"):
        train(tmp_path, resume=True, **settings | {"self_play": False})


@pytest.mark.parametrize(
    ("settings", "groups", "sides"),
    [
        ({"env": STAKES}, ["left_right"], ["left", "right"]),
        ({"env": QUIZ}, ["red_blue"], ["red", "blue"]),
        ({"env": QUIZ, "env_kwargs": {"unlike": True}}, ["red", "blue"], ["red", "blue"]),
        ({"env": "simple_tag"}, ["adversary", "agent"], ["adversary", "agent_0"]),
        ({"env": "spiel:kuhn_poker"}, ["player"], ["player_0", "player_1"]),
    ],
)
def test_like_sides_share_weights(settings, groups, sides):
    spec = plan(self_play=True, **settings).spec
    assert ([it.name for it in spec.groups], [it.name for it in find_sides(spec)]) == (groups, sides)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algo": "qmix"}, "qmix cannot learn by self-play"),
        ({"env": "simple_spread"}, "needs a game with two sides, and this env has 1"),
        ({"env": "spiel:kuhn_poker", "env_kwargs": {"players": 3}}, "this env has 3"),
        ({"self_play": {"pool": 3}}, "Did you mean 'self_play.pool_s"),
        ({"self_play": {"opponents": "nowhere"}}, "is not a run folder"),
        ({"self_play": {"opponents": toy("games:absent")}}, "has no function or class 'absent'"),
        ({"target_return": 100, "evaluation": {"episodes": 0}}, "target_return is a rating"),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        train(tmp_path, **{"env": STAKES, "self_play": True} | settings)


def test_a_zero_sum_run_without_the_flag_says_that_its_score_is_useless(tmp_path, capsys):
    assert "is always 0" in said_in_training(capsys, tmp_path / "plain", env=STAKES)
    assert "is always 0" not in said_in_training(capsys, tmp_path / "scored", env=STAKES, score="left")
    assert "is always 0" not in said_in_training(capsys, tmp_path / "other")


@pytest.mark.slow
def test_the_rating_rises_picks_the_best_checkpoint_and_is_a_target(tmp_path):
    train(tmp_path / "plain", env=QUIZ)  # its agents are in two groups, and those of self-play in one
    self_play = {"opponents": [toy("games:knowing"), tmp_path / "plain", "random"]}
    evaluation, folder = {"episodes": 32, "steps": 3000}, tmp_path / "run"
    summary = train(folder, env=QUIZ, self_play=self_play, steps=60_000, target_return=700, evaluation=evaluation)
    ratings = [it["evaluation/rating"] for it in lines(folder) if "evaluation/rating" in it]
    assert (summary["status"], summary["best_evaluation_score"]) == ("solved", max(ratings))
    assert ratings[0] < 700 <= max(ratings)
    assert lines(folder)[-1]["score"] == summary["rating"] == ratings[-1]
    for side in ("red", "blue"):
        assert summary[f"versus_random/win_rate/{side}"] > 0.8
        assert summary[f"versus_plain/win_rate/{side}"] > 2 * summary[f"versus_plain/loss_rate/{side}"]
        assert summary[f"versus_knowing/win_rate/{side}"] == 0
        assert f"versus_pool/loss_rate/{side}" in lines(folder)[-1]


@pytest.mark.slow
def test_defaults_find_the_mixed_equilibrium_and_play_it(tmp_path):
    config = Config(env=STAKES, self_play=True, steps=600_000, local=True, run_dir=tmp_path, evaluation={"episodes": 0})
    Trainer(config, quiet=True).run()
    policy, seen = load_policy(tmp_path, seed=0), dict.fromkeys(["left", "right"], np.ones(1, np.float32))
    for chances in policy.probabilities(seen).values():
        assert chances == pytest.approx([0.25, 0.5, 0.25], abs=0.05)


@pytest.mark.parametrize("first", [True, False])
def test_it_can_start_from_a_run_with_or_without_joined_sides(tmp_path, first):
    train(tmp_path / "first", env=QUIZ, self_play=first, evaluation={"episodes": 0})
    train(tmp_path / "second", env=QUIZ, self_play=True, init_from=tmp_path / "first", evaluation={"episodes": 0})
    source, second = (find_checkpoint(tmp_path / it).snapshot for it in ("first", "second"))
    for name, array in unpack_policies(second.learner, LEAGUE)[0].items():
        np.testing.assert_array_equal(array, source.policy[name])
