"""What the roles say to each other. It imports little, because workers read it."""

from typing import NamedTuple

from marl_ray.rollout.messages import Fragment, Grant, Place


class Push(NamedTuple):
    """From a worker: a fragment if it has one, and with it the request for its next permit."""

    place: Place
    version: int  # of the weights that it has from this learner, or -1
    fragment: Fragment | None = None
    collect_seconds: float = 0.0
    transfer_seconds: float = 0.0  # in its push before this one, and fetching weights
    sections: dict[str, float] | None = None
    running_score: float | None = None  # of its unfinished episodes, until it has finished one
    notices: tuple[str, ...] = ()  # for the user


class Underway(NamedTuple):
    """From a worker whose fragment takes long, so that the user sees it move."""

    place: Place
    env_steps: int
    running_score: float | None


class Reply(NamedTuple):
    grant: Grant | None
    waited: float  # seconds for which the learner held the reply back, for want of a permit
    over: bool = False  # whether training is
