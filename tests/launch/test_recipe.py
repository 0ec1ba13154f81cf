"""How the batch, reuse and learning rates follow the requested workers and the cost of a step."""

from itertools import pairwise

import pytest

from marl_ray import Config
from marl_ray.algorithms.registry import find_algorithm
from marl_ray.cli.main import main
from marl_ray.config.layers import merge, read_config
from marl_ray.launch.plan import make_plan
from marl_ray.launch.probe import probe
from marl_ray.launch.recipe import Hardware
from marl_ray.launch.resolve import resolve
from marl_ray.runtime.capacity import Node, plan_capacity
from tests.making import launched
from tests.toys import toy

ECHO, MPE2 = toy("tasks:Echo"), "mpe2.simple_spread_v4"


def recipe(**settings):
    return make_plan(Config.parse({"env": ECHO} | settings))


def probed(**settings):
    return probe(Config.parse({"env": ECHO} | settings), surveyed=False)


def rows(plan):
    return plan.config.batch.envs * plan.config.batch.length


def workers_used(plan):
    return plan_capacity(plan, [Node(4096, 2**50)], 4096, False).wanted


@pytest.mark.parametrize(
    ("algo", "reuse", "least"), [("mappo", "epochs", 1), ("qmix", "replay_ratio", 2), ("maddpg", "replay_ratio", 2)]
)
def test_more_workers_get_a_wider_batch_that_is_used_less(algo, reuse, least):
    plans = [recipe(algo=algo, workers=workers, step_cost="quick") for workers in (4, 8, 16, 32)]
    for fewer, more in pairwise(plans):
        assert more.config.algorithm[reuse] == max(least, fewer.config.algorithm[reuse] / 2)
        assert rows(more) == 2 * rows(fewer)
    plans.append(recipe(algo=algo, workers=64, step_cost="quick"))
    assert rows(plans[-1]) // 64 >= 200  # in each worker's part


@pytest.mark.parametrize(
    ("algo", "rate", "growth"), [("mappo", "actor_lr", 4), ("qmix", "lr", 2), ("matd3", "critic_lr", 2)]
)
def test_learning_rates_rise_with_the_square_root_of_a_gradient_steps_rows(algo, rate, growth):
    short = {"algo": algo, "step_cost": "quick", "max_episode_steps": 10}
    few, many = (recipe(workers=workers, **short).config.algorithm for workers in (2, 64))
    assert many[rate] == pytest.approx(growth * few[rate])


@pytest.mark.parametrize("algo", ["mappo", "qmix", "maddpg", "a3c"])
def test_a_slow_simulator_keeps_its_batch_and_splits_it(algo):
    few, many = (recipe(algo=algo, workers=workers, step_cost="slow", steps=10**7) for workers in (1, 32))
    assert rows(many) * many.config.algorithm.get("average", 1) == rows(few)
    assert many.buffer.fragment_envs(32) < few.buffer.fragment_envs(1)


@pytest.mark.parametrize("algo", ["mappo", "qmix"])
@pytest.mark.parametrize(("cost", "workers"), [("slow", 64), ("slow", 256), ("moderate", 32), ("moderate", 64)])
def test_the_learner_keeps_up_with_many_slow_workers_that_each_send_32_steps_at_least(algo, cost, workers):
    plan = recipe(algo=algo, workers=workers, step_cost=cost, steps=10**7)
    assert plan.buffer.fragment_envs(workers) * plan.config.batch.length >= 32
    assert not plan.scale.learner_limits


@pytest.mark.parametrize("algo", ["mappo", "qmix"])
def test_a_slow_simulator_gets_many_updates_from_few_steps(algo):
    assert 100_000 / rows(recipe(algo=algo, step_cost="slow", steps=100_000)) >= 150


def test_a_default_batch_gives_every_worker_an_env_and_one_that_is_set_caps_them():
    assert workers_used(recipe(workers=200, step_cost="slow")) == 200
    assert workers_used(recipe(workers=200, step_cost="slow", batch={"envs": 64})) == 64


@pytest.mark.parametrize(("env", "cost", "used"), [("simple_spread", None, 4), (ECHO, "quick", 64)])
def test_workers_that_could_only_wait_are_declined_with_the_reason(env, cost, used):
    capacity = plan_capacity(recipe(env=env, workers=500, step_cost=cost), [Node(4096, 2**50)], 4096, True)
    assert (capacity.wanted, "wait for the learner" in capacity.why) == (used, True)


def test_workers_that_have_no_room_change_nothing(tmp_path):
    saved = []
    for name, flags in {"asked": ["--workers", "64", "--worker-cpus", "1000"], "plain": []}.items():
        words = ["--local", "--env", ECHO, "--seconds", "0.5", "--run-dir", str(tmp_path / name), *flags]
        words += ["--max-lag", "0"]  # or the clock would cut the survey short, at another step in each run
        assert main(["train", *words, "--set", "step_cost=quick", "evaluation.episodes=0", "rnn=none"]) == 0
        saved.append([read_config(tmp_path / name / "config.yaml")[it] for it in ("batch", "algorithm")])
    assert saved[0] == saved[1]


@pytest.mark.parametrize(("autoscaled", "possible"), [(True, 64), (False, 8)])
def test_the_recipe_counts_on_workers_to_come_only_where_an_autoscaler_would_add_them(autoscaled, possible):
    capacity = plan_capacity(recipe(workers=64, step_cost="quick"), [Node(8, 2**40)], 8, True, autoscaled)
    assert (capacity.wanted, capacity.possible) == (64, possible)


@pytest.mark.parametrize(("gpu", "learners", "used"), [(False, 1, 4), (False, 4, 16), (True, 1, 24), (True, 2, 24)])
def test_a_compiled_env_runs_the_workers_that_the_learners_hardware_can_take(gpu, learners, used):
    assert workers_used(make_plan(Config(workers=64, learners=learners, seconds=3600), gpu=gpu)) == used


@pytest.mark.parametrize("algo", ["mappo", "pqn", "qmix", "masac"])
@pytest.mark.parametrize("budget", [{"steps": 20_000_000}, {"seconds": 60}, {"episodes": 100_000}])
def test_a_gpu_changes_nothing_that_is_learned_within_a_modest_budget(algo, budget):
    on_cpu, on_gpu = (make_plan(Config(algo=algo, workers=64, **budget), gpu=gpu) for gpu in (False, True))
    assert on_gpu.config == on_cpu.config
    assert (workers_used(on_gpu), "too large for" in on_gpu.scale.why_no_more) == (4, True)


@pytest.mark.parametrize(("env", "length"), [("simple_spread", 25), ("gym:Pendulum-v1", 200)])
def test_a_budget_of_episodes_gives_the_settings_that_its_steps_would(env, length):
    budgets = {"episodes": 20_000 // length}, {"steps": 20_000}, {"steps": 10**7}
    in_episodes, in_steps, ample = (make_plan(Config(env=env, **it)).config for it in budgets)
    assert (in_episodes.batch, in_episodes.algorithm) == (in_steps.batch, in_steps.algorithm)
    assert in_steps.batch != ample.batch


def test_a_replay_warms_up_within_half_of_a_budget_of_episodes():
    assert make_plan(Config(algo="vdn", episodes=40)).buffer.replay.warmup == 40 * 25 / 2


def test_a_small_budget_keeps_its_updates_and_declines_workers_with_the_reason():
    plan = recipe(workers=64, step_cost="quick", steps=100_000)
    capacity = plan_capacity(plan, [Node(4096, 2**50)], 4096, False)
    assert (rows(plan), capacity.wanted, "100,000 steps" in capacity.why) == (rows(recipe()), 16, True)


def test_what_is_set_stays_and_the_rates_follow_the_batch_that_is_really_used():
    chosen = recipe(workers=64, step_cost="quick", batch={"envs": 64, "length": 16}, algorithm={"epochs": 3})
    assert (rows(chosen), chosen.config.algorithm["epochs"], chosen.config.algorithm["actor_lr"]) == (1024, 3, 0.0015)
    assert recipe(workers=64, step_cost="quick", algorithm={"actor_lr": 1e-4}).config.algorithm["actor_lr"] == 1e-4


@pytest.mark.parametrize("algo", ["mappo", "qmix", "maddpg", "a3c", "examples/custom_algorithm.py:Reinforce"])
@pytest.mark.parametrize(("workers", "cost"), [(7, "moderate"), (64, "quick"), (300, "quick"), (1000, "slow")])
def test_saved_settings_give_the_same_plan_again(algo, workers, cost):
    first = recipe(algo=algo, workers=workers, step_cost=cost, rnn="gru")
    again = make_plan(Config.parse(first.config.stored()))
    assert (again.config.stored(), workers_used(again)) == (first.config.stored(), workers_used(first))


@pytest.mark.parametrize("settings", [{"workers": 4}, {"max_lag": 0}, {"step_cost": "QUICK"}, {"env": "simple_spread"}])
def test_steps_are_not_timed_where_that_is_needless_or_would_not_repeat(settings, monkeypatch):
    monkeypatch.setattr("marl_ray.launch.probe.apart", lambda *_: pytest.fail("a step was timed"))
    launched(probed(**{"workers": 64} | settings))


@pytest.mark.parametrize(("seconds", "cost"), [(1e-5, "quick"), (5e-3, "moderate"), (0.02, "slow"), (None, "slow")])
def test_a_timing_gives_the_class(seconds, cost):
    (found := probed(workers=8)).step_seconds = seconds
    assert launched(found).config.step_cost == cost


def test_the_timing_sees_a_slow_step_and_outlives_an_env_that_crashes(tmp_path):
    assert probed(env_kwargs={"sleep": 0.02}).step_seconds >= 0.02
    (tmp_path / "crash").touch()
    assert (
        probed(env=toy("faulty:Tripwire"), env_kwargs={"folder": str(tmp_path)}, isolate_envs=False).step_seconds
        is None
    )


def test_the_recipe_is_printed_saved_and_kept_on_resume(tmp_path, capsys):
    words = ["train", "--local", "--resume", "--run-dir", str(tmp_path), "--env", ECHO, "--steps", "1"]
    words += ["--worker-cpus", "0.01"]
    assert main([*words, "--workers", "8", "--set", "step_cost=quick", "evaluation.episodes=0"]) == 0
    assert "recipe     for quick steps and room for 8 workers: epochs 4" in capsys.readouterr().out
    saved = read_config(tmp_path / "config.yaml")
    assert main([*words, "--workers", "16"]) == 0
    assert "recipe     as set or saved: epochs 4" in capsys.readouterr().out
    assert read_config(tmp_path / "config.yaml") == saved | {"workers": 16}


@pytest.mark.parametrize("algo", ["mappo", "a3c", "qmix", "maddpg"])
def test_a_particle_task_has_one_gamma_built_in_and_from_mpe2(algo):
    built_in, real = (recipe(algo=algo, env=env).config.algorithm["gamma"] for env in ("simple_spread", MPE2))
    assert built_in == real == 1


@pytest.mark.parametrize(
    ("settings", "decay"),
    [
        ({"env": "simple_spread"}, 0),
        ({"env": "simple_spread", "max_lag": 2}, 0.889),
        ({"max_lag": 2}, 0),
        ({"workers": 64, "step_cost": "quick", "max_lag": 2}, 0.889),
    ],
)
def test_the_decoupled_loss_is_the_default_for_one_epoch_of_stale_or_wide_batches(settings, decay):
    assert recipe(**settings).config.algorithm["proximal_decay"] == decay


def test_only_a_default_budget_is_lengthened_for_a_cluster_to_grow():
    assert [resolve(probed(**it), Hardware(1)).with_time_to_grow().config.seconds for it in ({}, {"seconds": 60})] == [
        1800,
        60,
    ]


@pytest.mark.parametrize(("algo", "name"), [("mappo", "epochs"), ("qmix", "replay_ratio"), ("a3c", "average")])
def test_a_quoted_number_gives_the_same_recipe(algo, name):
    configs = [Config(algo=algo, workers=64, step_cost="quick", algorithm={name: value}) for value in (2, "2")]
    plain, quoted = map(make_plan, configs)
    assert (quoted.config.stored(), quoted.scale) == (plain.config.stored(), plain.scale)


def test_a_subclass_of_a_built_in_algorithm_builds_on_its_defaults():
    class Patient(find_algorithm("mappo")):
        @classmethod
        def defaults(cls, spec, remembers):
            return merge(super().defaults(spec, remembers), {"algorithm": {"gamma": 0.5}})

    config = make_plan(Config(algo=Patient)).config
    assert (config.algorithm["gamma"], config.batch.envs) == (0.5, 256)


@pytest.mark.parametrize(
    ("env", "width"), [("simple_spread", 64), (MPE2, 64), (ECHO, 64), ("gym:CartPole-v1", 128), (toy("tasks:Aim"), 128)]
)
def test_widths_follow_the_task_unless_they_are_set(env, width):
    config = recipe(env=env).config
    assert list(config.model.hidden) == config.algorithm["critic_hidden"] == [width, width]
    assert recipe(env=env, model={"hidden": [64, 64]}).config.model.hidden == (64, 64)


def test_a_robot_explores_narrowly_only_where_the_budget_could_teach_a_gait():
    plans = [recipe(env=toy("tasks:Aim"), **budget) for budget in ({"steps": 50_000}, {"steps": 10**6}, {"seconds": 9})]
    assert [it.algorithm.settings.initial_deviation for it in plans] == [0.6, 0.3, 0.3]


@pytest.mark.parametrize("algo", ["matd3", "masac"])
def test_critics_see_their_own_action_in_place_where_agents_that_share_them_may_differ(algo):
    envs = [toy("tasks:Aim"), "simple_spread", "gym:Pendulum-v1"]
    assert [recipe(algo=algo, env=env).algorithm.settings.whole_joint_action for env in envs] == [True, False, False]


def test_a_small_budget_gets_fewer_envs_but_one_for_each_minibatch():
    assert [recipe(steps=steps, max_episode_steps=10).config.batch.envs for steps in (1_000_000, 15_000, 1000)] == [
        64,
        32,
        16,
    ]
    assert recipe(env=toy("tasks:Aim"), algorithm={"minibatches": 32}).config.batch.envs == 32


@pytest.mark.parametrize(("envs", "workers", "had"), [(67, 4, 68), (25, 2, 26), (10, 3, 10), (64, 3, 64), (67, 1, 67)])
def test_a_batch_that_does_not_divide_leaves_each_worker_half_of_its_share_at_least(envs, workers, had):
    made = recipe(workers=workers, batch={"envs": envs})
    assert made.buffer.envs == made.config.batch.envs == had
    assert 2 * made.buffer.fragment_envs(workers) >= envs // workers


@pytest.mark.parametrize("algo", ["maddpg", "matd3", "masac"])
@pytest.mark.parametrize(
    ("settings", "length"), [({}, 1), ({"env": ECHO}, 1), ({"rnn": "gru"}, None), ({"env": "tennis"}, None)]
)
def test_a_given_sample_size_counts_steps_unless_memory_or_a_look_ahead_needs_sequences(algo, settings, length):
    plan = recipe(**{"env": "simple_spread", "algo": algo, "algorithm": {"sample_size": 256}} | settings)
    assert (plan.config.algorithm["sample_size"], plan.config.algorithm["sample_length"]) == (256, length)


def test_a_stored_sample_of_sequences_stays_one():
    first = recipe(env="simple_spread", algo="maddpg").config.stored()
    assert first["algorithm"]["sample_length"] is None
    assert make_plan(Config.parse(first)).config.stored() == first
