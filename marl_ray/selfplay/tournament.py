"""Every player against every other, from both sides, and the page that shows it."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations, permutations
from pathlib import Path

import numpy as np

from marl_ray.data.episodes import Episodes
from marl_ray.data.seeds import Stream, draw_seed
from marl_ray.data.spec import Spec
from marl_ray.envs.random_play import RandomPolicy
from marl_ray.rollout.evaluation import Evaluation
from marl_ray.rollout.mapping import Player
from marl_ray.selfplay.ratings import RESAMPLES, fit_ratings, points_of, rating_intervals
from marl_ray.selfplay.sides import RESULTS, Side, are_decided, results, share_of_points
from marl_ray.support.pages import html_table, html_text, write_page
from marl_ray.support.turns import to_the_end
from marl_ray.support.values import Values

METHOD = (
    "Ratings are Bradley-Terry's, with random play at 0: a lead of 400 means odds of 10 to 1. Brackets hold 95% "
    "bootstrap intervals. Where a game has no plain winner, points follow how much more a player earns than the other "
    "does on the same side. One number cannot show that A beats B, B beats C and C beats A, so read the table too."
)


def play_tournament(
    evaluation: Evaluation,
    spec: Spec,
    sides: Sequence[Side],
    players: dict[str, Player],
    seed: int,
    progress: Callable[[int, int], None],
) -> Values:
    """The first of `players` is rated 0. Players are listed from the highest rating down."""
    names, everyone = list(players), list(players.values())
    counts, matches = np.zeros((len(names), len(names), 3), int), list[Values]()
    played: dict[tuple[int, int], Episodes] = {}
    pairs = list(permutations(range(len(names)), 2))
    for first, second in pairs:
        progress(len(matches), len(pairs))
        seated = [(everyone[first], sides[0].seats), (everyone[second], sides[1].seats)]
        episodes = to_the_end(evaluation.play(RandomPolicy(spec, seed), players=seated, match=sorted((first, second))))
        played[first, second] = episodes
        counts[first, second] = [np.count_nonzero(results(sides[0], episodes) == it) for it in RESULTS.values()]
        match: Values = {"players": [names[first], names[second]]}
        match |= zip(("wins", "draws", "losses"), counts[first, second].tolist(), strict=True)
        matches.append(match | {"returns": [float(episodes.returns[:, side.seats].mean()) for side in sides]})
    decided, seed = are_decided(sides, list(played.values())), draw_seed(seed, Stream.RESAMPLING)
    points, (low, high) = (
        (points_of(counts), rating_intervals(counts, seed)) if decided else _sized(sides, played, seed)
    )
    ratings = fit_ratings(points)
    order = np.argsort(-ratings, kind="stable")
    return {
        "sides": [side.name for side in sides],
        "by_wins": decided,
        "games_per_side": int(counts[0, 1].sum()),
        "players": [{"name": names[it], "rating": ratings[it], "low": low[it], "high": high[it]} for it in order],
        "table": [[None if i == j else points[i, j] / (points[i, j] + points[j, i]) for j in order] for i in order],
        "matches": matches,
    }


def _sized(
    sides: Sequence[Side], played: Mapping[tuple[int, int], Episodes], seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The points by the sizes of returns, and ratings' intervals: at least as wide as those of so many wins."""
    players, rng = max(played)[0] + 1, np.random.default_rng(seed)

    def points(matches: Mapping[tuple[int, int], Episodes]) -> np.ndarray:
        found = np.zeros((players, players))
        for i, j in combinations(range(players), 2):
            share = share_of_points(sides, matches[i, j], matches[j, i], decided=False)
            found[i, j], found[j, i] = 2 * len(matches[i, j].lengths) * np.array([share, 1 - share])
        return found

    def drawn(episodes: Episodes) -> Episodes:
        return episodes._replace(returns=rng.choice(episodes.returns, len(episodes.lengths)))

    whole = points(played)
    resampled = [fit_ratings(points({pair: drawn(it) for pair, it in played.items()})) for _ in range(RESAMPLES)]
    as_wins = rating_intervals(np.round(np.stack([whole, 0 * whole, whole.T], -1) / 2).astype(int), seed)
    bounds = np.concatenate([np.percentile(resampled, [2.5, 97.5], axis=0), as_wins, [fit_ratings(whole)]])
    return whole, np.stack([bounds.min(0), bounds.max(0)])


def standings(result: Values) -> list[list[str]]:
    """A header, and a row for each player with its share of the points against each other."""
    places = [str(place) for place in range(1, len(result["players"]) + 1)]
    rows = [["", "player", "rating", "95% interval", *places]]
    for place, player, shares in zip(places, result["players"], result["table"], strict=True):
        interval = f"[{player['low']:z,.0f}, {player['high']:z,.0f}]"
        cells = ["-" if share is None else f"{share:.0%}" for share in shares]
        rows.append([place, player["name"], f"{player['rating']:z,.0f}", interval, *cells])
    return rows


def write_tournament(result: Values, out: Path) -> None:
    header, *rows = standings(result)
    lines = ["".join(f"<th>{name}</th>" for name in header)]
    for row, shares in zip(rows, result["table"], strict=True):
        heat = [f'<td class="heat" style="{_colour(it)}">{text}</td>' for it, text in zip(shares, row[4:], strict=True)]
        lines.append("".join([*(f"<td>{html_text(cell)}</td>" for cell in row[:4]), *heat]))
    first, second = result["sides"]
    columns = (f"as {first}", f"as {second}", "wins", "draws", "losses", f"return of {first}", f"return of {second}")
    matches = [(*it["players"], it["wins"], it["draws"], it["losses"], *it["returns"]) for it in result["matches"]]
    body = [
        f"<p>{html_text(result['env'])}: each pair played {result['games_per_side']:,} games from each side.</p>",
        f"<p>{html_text(METHOD)}</p>",
        "<p>A cell is the row's share of the points against the column. A draw is half a point.</p>",
        "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>",
        "<h2>By side</h2>",
        html_table(columns, matches),
    ]
    write_page(out, "Tournament", body)


def _colour(share: float | None) -> str:
    """Blue for a winning record and orange for a losing one."""
    if share is None:
        return ""
    return f"background: hsl({210 if share > 0.5 else 25} 80% {100 - 80 * abs(share - 0.5):.0f}%)"
