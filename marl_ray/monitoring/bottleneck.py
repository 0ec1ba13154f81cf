"""What limits a run's speed."""

from collections.abc import Mapping

from marl_ray.launch.plan import Plan

SHARES = ("learner_busy", "worker_busy", "worker_transfer")


def bottleneck(line: Mapping[str, float], plan: Plan) -> tuple[str, str]:
    """What limits the run, and what would help."""
    learner, collecting, transfer = (line[name] for name in SHARES)
    lighter = plan.scale.relief_on_gpu if plan.gpu else plan.scale.relief
    if not plan.config.has_workers and collecting > learner:
        return "envs", "raise batch.envs, as a GPU steps many as fast as few" if plan.gpu else "use a GPU, or workers"
    if not plan.config.has_workers:
        return "learner", lighter
    if learner >= 0.85 and learner >= collecting:
        return "learner", lighter
    if transfer > collecting:
        return "network", "raise batch.length, so that messages are fewer and larger"
    if plan.config.max_lag == 0 and collecting < 0.85:
        return "synchrony", "use --max-lag 1, so that collecting and learning overlap"
    if learner > collecting + transfer:
        return "learner", lighter
    return "workers", "add CPUs and raise --workers, or lower --worker-cpus if the env mostly waits"
