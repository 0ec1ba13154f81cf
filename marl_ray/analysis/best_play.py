"""Greedy play or sampling, whichever scores more. Always taking the likeliest action can walk in circles."""

from collections.abc import Generator, Iterator

import numpy as np

from marl_ray.analysis.evaluation import EndlessEpisodeError, Evaluation
from marl_ray.config.plan import Plan
from marl_ray.data.episodes import OVER_AGENTS, Episodes, scores
from marl_ray.nets.policy import Policy

SAMPLED = "sampled"  # a tally of 1 that marks the episodes as such


def best_play(
    evaluation: Evaluation, plan: Plan, policy: Policy, training_score: float | None
) -> Iterator[Episodes | None]:
    """As `Evaluation.play`. Training samples, so sampling is tried only where greedy play is behind its score."""
    play, score = plan.config.evaluation.play, plan.config.score
    if play == "sampled":
        yield (yield from _played(evaluation, policy, sample=True))
        return
    free = play == "auto" and training_score is not None and _may_sample(plan)
    try:
        greedy = yield from _played(evaluation, policy, sample=False)
    except EndlessEpisodeError:
        if not free:
            raise
        yield (yield from _played(evaluation, policy, sample=True))
        return
    ours = scores(plan.spec, greedy, score)
    if not free or ours.mean() + _error(ours) >= training_score:
        yield greedy
        return
    sampled = yield from _played(evaluation, policy, sample=True)
    theirs = scores(plan.spec, sampled, score)
    yield sampled if theirs.mean() - ours.mean() > np.hypot(_error(ours), _error(theirs)) else greedy


def _may_sample(plan: Plan) -> bool:
    """Not where one side's score rises as the other plays worse, nor with a deterministic policy's added noise."""
    one_side = len(plan.spec.teams) < 2 and plan.config.score.lower() in OVER_AGENTS
    return one_side and not (plan.algorithm.head == "deterministic" and any(it.reals for it in plan.spec.groups))


def _played(evaluation: Evaluation, policy: Policy, sample: bool) -> Generator[None, None, Episodes]:
    rows = evaluation.play(policy, sample)
    while (episodes := next(rows)) is None:
        yield None
    mark = {SAMPLED: np.ones((len(episodes.lengths), 2))} if sample else {}
    return episodes._replace(tallies=episodes.tallies | mark)


def _error(values: np.ndarray) -> float:
    """Of their mean, and no less than what rounding makes of equal sums."""
    return float(values.std() / np.sqrt(max(1, len(values) - 1)) + 1e-6 * np.abs(values).mean())
