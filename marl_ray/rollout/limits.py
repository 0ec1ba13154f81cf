"""How a run with constraints is scored: weights that keep every limit come before all others."""

from collections.abc import Mapping

from marl_ray.data.checkpoint import Checkpoint
from marl_ray.data.episodes import COST, Episodes
from marl_ray.maths.interval import mean_interval, say_interval
from marl_ray.rollout.scoring import Metrics, Scoring
from marl_ray.support.terminal import number, printable
from marl_ray.support.values import Section, Values


class WithinLimits(Scoring):
    def result(self, episodes: Episodes) -> dict[str, float]:
        result = super().result(episodes)
        for name, _ in self.spec.limits:
            bounds = mean_interval(episodes.tallies[COST + name][:, 0]) or ()
            result |= zip((f"cost_low/{name}", f"cost_high/{name}"), bounds, strict=False)
        return result | {f"limit/{name}": limit for name, limit in self.spec.limits}

    def excess(self, result: Metrics) -> float:
        return excess(dict(self.spec.limits), result)

    def summary(self, result: Metrics, best: Checkpoint | None) -> Values:
        costs = {name: value for name, value in result.items() if name.startswith(("cost", "limit/"))}
        lowest = {f"best_{name}": it for name, it in (best.counters if best else {}).items() if name.startswith(COST)}
        kept = {"limits_kept": bool(result) and not self.excess(result), "best_limits_kept": _keeps(best)}
        return super().summary(result, best) | costs | lowest | kept

    def introduction(self) -> list[tuple[str, str]]:
        return [("limit", f"{name} totals at most {limit:g} in the mean episode") for name, limit in self.spec.limits]

    def cells(self, line: Metrics, result: Metrics) -> dict[str, str]:
        costs = {printable(f"{name} <= {limit:g}"): number(line.get(COST + name)) for name, limit in self.spec.limits}
        return super().cells(line, result) | costs

    def conclusion(self, summary: Section, last: str) -> list[str]:
        lines = super().conclusion(summary, last)
        if not summary["evaluation_episodes"]:
            return lines
        lines += [say_cost(name, limit, summary, summary["evaluation_episodes"]) for name, limit in self.spec.limits]
        if not summary["best_limits_kept"]:
            lowest = ", ".join(f"{name} {number(summary[f'best_{COST}{name}'])}" for name, _ in self.spec.limits)
            lines.append(f"NO checkpoint kept the limits. The nearest had {lowest}.")
        elif not summary["limits_kept"]:
            lines.append("the final weights were over a limit in these episodes. The best checkpoint kept all: --best.")
        return lines


def excess(limits: Mapping[str, float], metrics: Metrics) -> float:
    """The sum of the shares by which costs are over their limits. Rounding does not count."""
    shares = ((metrics[COST + name] - limit) / (abs(limit) or 1) for name, limit in limits.items())
    return sum(it for it in shares if it > 1e-6)


def say_cost(name: str, limit: float, metrics: Metrics, episodes: int) -> str:
    bounds = (metrics[f"cost_low/{name}"], metrics[f"cost_high/{name}"]) if f"cost_low/{name}" in metrics else None
    verdict = "OVER" if excess({name: limit}, metrics) else "within"
    return (
        f"{name}: {number(metrics[COST + name])}, {verdict} its limit of {limit:g} ({say_interval(bounds, episodes)})"
    )


def _keeps(best: Checkpoint | None) -> bool:
    return best is not None and not best.counters.get("excess")
