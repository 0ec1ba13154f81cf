"""Compiling on a CPU while training goes on."""

import os
import subprocess
import sys
import time

import psutil
import pytest
import torch

from marl_ray.optim import background, programs
from marl_ray.optim.calls import state_of
from tests.gpu.cases import AT_ONCE, CASES, fed, named, update
from tests.live import until
from tests.toys import toy

CPU = torch.device("cpu")
MASAC = {"algo": "masac", "env": toy("spaces:Console"), "algorithm": AT_ONCE | {"actor_delay": 1, "sample_size": 64}}
QMIX = {"algo": "qmix", "algorithm": AT_ONCE | {"target_interval": 3}}
PLAIN = [
    it for it in CASES if "rnn" not in it and "sets.py" not in it.get("env", "") and it["algo"] not in ("coma", "maa2c")
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(background, "WORTH_SECONDS", 0)
    monkeypatch.setattr(background, "JUDGED_SECONDS", 0)
    monkeypatch.setattr(programs, "NICENESS", 0)  # or the test that runs beside it could starve the compiler
    return programs.kept_at("").parent


def trained(settings, updates, before=lambda learner: None):
    """The learner, and what it said. It waits for each compiler."""
    (learner, parts), said = fed(settings, CPU), []
    for index in range(updates):
        before(learner)
        update(learner, parts[index % len(parts)], index / 20)
        said += learner.background.tend(index / 20)
        until(lambda: not learner.background.is_waiting, 600)
    return learner, said


def assert_learned_alike(learner, settings, updates, **closeness):
    eager, _ = trained(settings | {"compile": "off"}, updates)
    torch.testing.assert_close(state_of(learner.algorithm), state_of(eager.algorithm), **closeness)
    assert torch.equal(learner.committed.random_state, eager.committed.random_state)


def replaying(monkeypatch, spoil=lambda tensors, results: None):
    """In place of each program, the call as the compiler's process would read it."""
    monkeypatch.setattr(background, "LEAST_GAIN", 0)
    monkeypatch.setattr(background, "WORTH_SECONDS", float("inf"))

    def give(learner):
        for kind in learner.background.kinds.values():

            def program(tensors, call=kind.call):
                alike = [
                    it.detach().requires_grad_(it_is.requires_grad)
                    for it, it_is in zip(tensors, call.blanks, strict=True)
                ]
                spoil(tensors, results := call.replay(alike))
                return results

            if not kind.given_up:
                kind._program = program

    return give


@pytest.mark.parametrize("settings", PLAIN, ids=named)
def test_a_written_call_holds_all_that_its_method_needs_and_draws_the_same_numbers(settings, monkeypatch):
    learner, _ = trained(settings, 7, replaying(monkeypatch))
    assert learner.background.kinds
    assert all(it.is_compiled for it in learner.background.kinds.values())
    assert_learned_alike(learner, settings, 7, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda tensors, results: tensors[0].data.mul_(1.001),
        lambda tensors, results: tensors[0].data.fill_(torch.nan),
        lambda tensors, results: results[-1].data.mul_(1.1),
        lambda tensors, results: results.pop(),
        lambda tensors, results: 1 / 0,
    ],
)
def test_a_wrong_program_is_given_up_before_it_changes_anything(spoil, monkeypatch):
    learner, said = trained(MASAC, 3, replaying(monkeypatch, spoil))
    assert len(said) == 1
    assert "stays uncompiled" in said[0]
    assert_learned_alike(learner, MASAC, 3, atol=0, rtol=0)


def test_one_that_goes_wrong_later_is_found_out(monkeypatch):
    monkeypatch.setattr(background, "CHECK_EVERY", 10)
    calls = []

    def spoil(tensors, results):
        calls.append(None)
        results[-1].data.mul_(1 + (len(calls) > 7))

    _, said = trained(MASAC, 3, replaying(monkeypatch, spoil))
    assert ["now compiled" in it for it in said] == [True, False]
    assert len(calls) <= 17


def test_one_that_is_wrong_only_with_more_threads_is_never_used_with_them(monkeypatch):
    give = replaying(monkeypatch, lambda tensors, results: results[-1].data.mul_(torch.get_num_threads()))
    _, said = trained(MASAC, 3, lambda it: (give(it), torch.set_num_threads(1 + (it.version == 2))))
    torch.set_num_threads(1)
    assert ["now compiled" in it for it in said] == [True, False]


def test_one_that_is_no_quicker_is_not_used(monkeypatch):
    give = replaying(monkeypatch)
    monkeypatch.setattr(background, "LEAST_GAIN", 1e9)
    learner, said = trained(MASAC, 3, give)
    assert not said
    assert_learned_alike(learner, MASAC, 3, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("seconds", "progress", "begins"),
    [(5, [0, 0.05], True), (5, [0, 0.1], False), (5, [0.9, 0.95], False), (50, [0, 0], False), (70, [0, 0], True)],
)
def test_compiling_begins_only_if_a_minute_of_such_calls_is_still_to_come(seconds, progress, begins, monkeypatch):
    begun = []
    monkeypatch.setattr(background, "Building", lambda *args: begun.append(args))
    monkeypatch.setattr(background, "WORTH_SECONDS", 60)
    monkeypatch.setattr(background, "LONGEST_SECONDS", 99)
    learner, parts = fed(MASAC, CPU)
    update(learner, parts[0])
    learner.background.tend(progress[0])
    (kind,) = learner.background.kinds.values()
    kind.seconds = seconds
    learner.background.tend(progress[1])
    assert bool(begun) == begins


def paths(settings):
    learner, parts = fed(settings, CPU)
    update(learner, parts[0])
    return [it.path.name for it in learner.background.kinds.values()]


def test_a_program_is_kept_for_any_seed_and_process_but_for_no_other_settings():
    script = "from tests.learner.test_background import paths; print(paths({'seed': 1, 'steps': 999}))"
    elsewhere = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert elsewhere.strip() == str(own := paths({"steps": 999}))
    for other in ({"algorithm": {"clip": 0.3}}, {"model": {"hidden": [17]}}, {"batch": {"envs": 8, "length": 13}}):
        assert set(paths({"steps": 999} | other)).isdisjoint(own)


def test_a_damaged_program_and_a_folder_that_cannot_be_made_cost_only_speed(folder, monkeypatch):
    folder.mkdir(parents=True)
    (damaged := folder / paths(MASAC)[0]).write_text("half")
    learner, said = trained(MASAC, 2)
    assert "stays uncompiled" in said[0]
    assert not damaged.exists()  # so the next run builds it again
    monkeypatch.setenv("XDG_CACHE_HOME", __file__)
    learner, said = trained(MASAC, 2)
    assert "Not a directory" in said[0]
    assert_learned_alike(learner, MASAC, 2, atol=0, rtol=0)


def test_the_folder_forgets_what_was_used_longest_ago(folder):
    for name, age in {"killed": programs.STALE_SECONDS + 9, "at-work": 9}.items():
        (folder / name).mkdir(parents=True)
        os.utime(folder / name, (0, time.time() - age))
    for index in range(programs.MOST_KEPT + 1):
        (built := folder / "at-work" / "built").touch()
        os.utime(built, (index, index))
        programs.keep(built, folder / f"{index}.so")
    assert {it.stem for it in folder.iterdir()} == {"at-work", *map(str, range(1, programs.MOST_KEPT + 1))}


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("settings", [{"algo": "mappo"}, MASAC, QMIX], ids=named)
def test_real_programs_learn_what_their_methods_do_and_the_next_run_finds_them(settings, folder, monkeypatch):
    monkeypatch.setattr(background, "LEAST_GAIN", 0)
    trained(settings, 3)
    assert all(it.suffix == ".so" for it in folder.iterdir())
    monkeypatch.setattr(background, "Building", None)
    learner, said = trained(settings, 6)
    assert all(it.is_compiled for it in learner.background.kinds.values()), said
    assert_learned_alike(learner, settings, 6, atol=1e-3, rtol=1e-3)

    monkeypatch.setattr(background, "CHECK_EVERY", 1)
    learner, said = trained(settings, 6, lambda _: torch.set_num_threads(2))
    torch.set_num_threads(1)
    assert all(it.is_compiled for it in learner.background.kinds.values()), said


@pytest.mark.slow
def test_without_a_compiler_it_says_so_and_goes_on(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    learner, said = trained(MASAC, 3)
    assert "C++ compiler" in said[0]
    assert_learned_alike(learner, MASAC, 3, atol=0, rtol=0)


@pytest.mark.slow
def test_the_compiler_ends_with_a_killed_learner_and_leaves_nothing(folder):
    script = "from tests.learner.test_background import *; background.WORTH_SECONDS = background.JUDGED_SECONDS = 0"
    script += "; programs.NICENESS = 0; trained(MASAC, 3)"
    with subprocess.Popen([sys.executable, "-c", script]) as learner:
        until(lambda: any(folder.glob("*/call")))
        (compiler,) = until(psutil.Process(learner.pid).children)
        learner.kill()
    until(lambda: not compiler.is_running() or compiler.status() == psutil.STATUS_ZOMBIE)
    assert not any(folder.iterdir())
