"""From an env to its `Traits`."""

from marl_ray.config.plan import Plan
from marl_ray.data.status import alive
from marl_ray.data.traits import Traits
from marl_ray.engine.survey import history, rewards
from marl_ray.engine.survey.playing import FEWEST_STEPS, MOST_SECONDS, play_at_random, survey_steps
from marl_ray.engine.trial_runs import PATIENCE_SECONDS, apart
from marl_ray.envs.naming import BUILT_IN


def survey(plan: Plan) -> Traits:
    """It finds nothing if the budget is tiny, or if the env fails or hangs, which training will then report."""
    if not survey_steps(plan):
        return Traits()
    trusted = plan.config.env in BUILT_IN
    played = play_at_random(plan) if trusted else apart(play_at_random, plan, PATIENCE_SECONDS + MOST_SECONDS)
    if played is None:
        return Traits()
    spec, play = plan.spec, played.play
    if play.age.size < FEWEST_STEPS:
        return Traits(doubles=played.doubles, image_bounds=played.image_bounds)
    rivals = rewards.rivals(spec, play)
    return Traits(
        rewards.fixed_length(play),
        rewards.ends_early(spec, play),
        rewards.delay(play),
        plan.config.rnn == "auto" and history.needs_memory(spec, play),
        rewards.novelty(spec, play),
        not rivals and rewards.linked(spec, play),
        rivals,
        played.doubles,
        played.image_bounds,
        mean_length=float(lengths.mean()) if len(lengths := play.age[~alive(play.episode_status)]) else None,
    )
