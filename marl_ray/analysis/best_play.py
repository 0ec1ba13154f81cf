"""Greedy play or sampling, whichever scores more. Always taking the likeliest action can walk in circles."""

import numpy as np

from marl_ray.analysis.evaluation import EndlessEpisodeError, Evaluation, Playing
from marl_ray.config.plan import Plan
from marl_ray.data.episodes import OVER_AGENTS, Episodes, join_episodes, scores
from marl_ray.nets.policy import Policy

SAMPLED = "sampled"  # a tally of 1 that marks the episodes as such


def best_play(
    evaluation: Evaluation, plan: Plan, policy: Policy, training_score: float | None, steps: float
) -> Playing:
    """In about `steps`. Training samples, so sampling is tried only where greedy play is behind its score."""
    play, score, most = plan.config.evaluation.play, plan.config.score, plan.config.evaluation.episodes or 0
    if play == "sampled":
        return _marked((yield from evaluation.play(policy, True, steps=steps)))
    if play == "greedy" or training_score is None or not _may_sample(plan):
        return (yield from evaluation.play(policy, steps=steps))
    until = evaluation.played.steps + steps
    try:
        greedy = yield from evaluation.play(policy, steps=steps / 2)
    except EndlessEpisodeError:
        return _marked((yield from evaluation.play(policy, True, steps=steps / 2)))
    ours, left = scores(plan.spec, greedy, score), until - evaluation.played.steps
    if ours.mean() + _error(ours) < training_score:
        sampled = yield from evaluation.play(policy, True, steps=left)
        theirs = scores(plan.spec, sampled, score)
        return _marked(sampled) if theirs.mean() - ours.mean() > np.hypot(_error(ours), _error(theirs)) else greedy
    if len(ours) == most or left < steps / 2:
        return greedy
    more = yield from evaluation.play(policy, steps=left, episodes=range(len(ours), most))
    return join_episodes(plan.spec, [greedy, more])


def _may_sample(plan: Plan) -> bool:
    """Not where one side's score rises as the other plays worse, nor with a deterministic policy's added noise."""
    one_side = len(plan.spec.teams) < 2 and plan.config.score.lower() in OVER_AGENTS
    return one_side and not (plan.algorithm.head == "deterministic" and any(it.reals for it in plan.spec.groups))


def _marked(episodes: Episodes) -> Episodes:
    return episodes._replace(tallies=episodes.tallies | {SAMPLED: np.ones((len(episodes.lengths), 2))})


def _error(values: np.ndarray) -> float:
    """Of their mean, and no less than what rounding makes of equal sums."""
    return float(values.std() / np.sqrt(max(1, len(values) - 1)) + 1e-6 * np.abs(values).mean())
