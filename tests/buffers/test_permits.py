"""Permits and the queue behind them: whole batches, bounded lag, and no part lost or used twice."""

import threading
from dataclasses import replace
from functools import cache

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from marl_ray.buffers.permits import Permits, Roster
from marl_ray.buffers.queue import QueueBuffer
from marl_ray.rollout.messages import Fragment, Permit, Weights
from tests.making import plan

A, B, C = (0, 0, 0), (0, 1, 0), (0, 2, 0)
cached_plan = cache(plan)


def queue(envs, max_lag, version=0):
    return QueueBuffer(replace(cached_plan(max_lag=max_lag).buffer, envs=envs), torch.device("cpu"), version)


def part(permit, version=0):
    return Fragment(permit, None, version, 0, None)


def desk(max_lag, *places):
    permits = Permits(queue(8, max_lag), max_lag == 0, Weights(0, "first"))
    permits.enrol(Roster(places, len(places)))
    return permits


@given(st.integers(1, 600), st.integers(1, 600))
def test_a_batch_is_cut_evenly_and_every_worker_gets_a_part(batch_envs, workers):
    width = replace(cached_plan().buffer, envs=batch_envs).fragment_envs(workers)
    assert batch_envs % width == 0
    assert batch_envs // width >= min(workers, batch_envs)


@given(st.integers(0, 3), st.randoms(use_true_random=True))
def test_in_any_order_of_events_batches_are_whole_and_lag_is_bounded(max_lag, random):
    feed, collecting, published, now = queue(12, max_lag), [], 0, 0.0
    while published < 6:
        now += random.random()
        assert now < 5000, "training has stalled"
        match random.choice(["grant", "grant", "deliver", "deliver", "lose", "update"]):
            case "grant" if permit := feed.grant(published, random.randint(1, 6), now):
                collecting.append(part(permit, published))
            case "deliver" if collecting:
                feed.put(collecting.pop(random.randrange(len(collecting))), 0.1)
            case "lose" if collecting:
                feed.revoke(collecting.pop(random.randrange(len(collecting))).permit)
            case "update" if feed.depth:
                parts = feed.take()
                assert sum(it.permit.envs for it in parts) == 12
                assert all(0 <= published - it.version <= max_lag for it in parts)
                published += 1


def test_workers_may_collect_the_next_batch_while_the_learner_has_this_one():
    feed = queue(8, max_lag=1)
    assert [feed.grant(0, 1, 0) for _ in range(3)] == [Permit(0, 0, 8), Permit(1, 0, 8), None]


def test_a_permit_expires_so_a_silent_worker_stalls_nothing():
    feed = queue(8, max_lag=1)
    silent, *others = [feed.grant(0, 2, 0) for _ in range(4)]
    for permit in others:
        feed.put(part(permit), 1.0)
    assert (feed.grant(0, 2, now=2.9), feed.grant(0, 2, now=3.1)) == (None, silent)


def test_a_part_counts_once_and_never_beyond_the_lag_bound():
    feed, first = queue(8, max_lag=1, version=2), part(Permit(2, 0, 4), version=1)
    assert (feed.put(first, 0), feed.put(first, 0), feed.depth) == (None, "late", 0)
    with pytest.raises(ValueError, match="lag bound"):
        feed.put(part(Permit(2, 1, 4), version=0), 0)


def test_a_grant_brings_weights_only_if_they_are_newer():
    permits = desk(1, A)
    assert permits.request(A, -1, 0) == (Permit(0, 0, 8), Weights(0, "first"))
    permits.put(A, part(Permit(0, 0, 8)))
    assert permits.request(A, 0, 0) == (Permit(1, 0, 8), None)


def test_permits_are_in_use_until_every_fragment_has_come():
    permits = desk(1, A, B)
    grants = {place: permits.request(place, 0, 0) for place in (A, B)}
    for place, grant in grants.items():
        assert permits.in_use
        permits.put(place, part(grant.permit))
    assert not permits.in_use


def test_a_worker_that_waits_is_answered_when_the_learner_publishes():
    permits, granted = desk(0, A), []
    permits.put(A, part(permits.request(A, -1, 0).permit))
    assert permits.request(A, 0, 0) is None
    waiter = threading.Thread(target=lambda: granted.append(permits.request(A, 0, 60)))
    waiter.start()
    assert len(permits.take(0)) == 1
    permits.publish(Weights(1, "second"))
    waiter.join()
    assert granted == [(Permit(1, 0, 8), Weights(1, "second"))]


@pytest.mark.parametrize("max_lag", [0, 1])
def test_the_part_of_a_worker_that_leaves_the_roster_goes_to_another(max_lag):
    permits = desk(max_lag, A, B)
    lost = permits.request(A, -1, 0).permit
    permits.put(B, part(permits.request(B, -1, 0).permit))
    permits.enrol(Roster((B,), 2))
    assert permits.request(A, 0, 0) is None
    assert permits.request(B, 0, 0).permit == lost


def test_with_no_lag_each_part_has_its_own_worker_whoever_asks_first():
    permits = desk(0, A, B, C)
    assert [permits.request(place, -1, 0).permit.fragment for place in (C, A, B)] == [2, 0, 1]
