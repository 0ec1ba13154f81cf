"""Each feed's two ends, by the name that an algorithm gives. They are imported only where they are used."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from marl_ray.algorithms.registry import FeedName
from marl_ray.config.plan import Plan
from marl_ray.engine.feeds.base import Feed, Sender
from marl_ray.support.user_code import find_member

FEEDS: dict[FeedName, str] = {
    "queue": "marl_ray.engine.feeds.queue:QueueFeed",
    "replay": "marl_ray.engine.feeds.replay:ReplayFeed",
    "gradients": "marl_ray.engine.feeds.gradients:GradientFeed",
}
SENDERS: dict[FeedName, str] = {"gradients": "marl_ray.engine.feeds.gradients:GradientSender"}


def make_feed(plan: Plan, device: Any, version: int, saved: Mapping[str, np.ndarray], rank: int) -> Feed:
    """For a learner that has made `version` updates. `saved` is what its checkpoint kept of the feed."""
    return find_member(FEEDS[plan.feed])(plan, device, version, saved, rank)


def make_sender(plan: Plan) -> Sender:
    return find_member(SENDERS[plan.feed])(plan) if plan.feed in SENDERS else Sender(plan)
