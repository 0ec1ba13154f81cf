"""A run's vital signs, as Prometheus metrics through Ray."""

from collections.abc import Mapping

from ray.util.metrics import Gauge

PREFIX = "marl_"  # Ray puts `ray_` before it
EXPORTED = {
    "env_steps": "Steps learned from since the run's start",
    "steps_per_second": "Steps learned from per second",
    "episode_return": "Mean return of recent training episodes, summed over agents",
    "policy_lag": "Mean age, in updates, of the weights behind a batch",
    "queue_depth": "Whole batches waiting for the learner",
    "learner_busy": "Share of the time that the learner spends updating",
    "worker_busy": "Share of the time that workers spend collecting",
    "worker_transfer": "Share of the time that workers spend fetching weights and sending data",
    "workers": "Workers running now",
    "worker_restarts": "Workers and evaluators replaced since the run's start",
}


class Gauges:
    def __init__(self, run: str) -> None:
        self._gauges = {
            name: Gauge(PREFIX + name, description, tag_keys=("run",)).set_default_tags({"run": run})
            for name, description in EXPORTED.items()
        }

    def set(self, line: Mapping[str, float]) -> None:
        for name, gauge in self._gauges.items():
            if name in line:
                gauge.set(float(line[name]))
