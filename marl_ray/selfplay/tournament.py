"""Every player against every other, from both sides, and the page that shows it."""

from collections.abc import Callable, Sequence
from itertools import permutations
from pathlib import Path

import numpy as np

from marl_ray.data.seeds import Stream, draw_seed
from marl_ray.data.spec import Spec
from marl_ray.envs.random_play import RandomPolicy
from marl_ray.rollout.evaluation import Evaluation
from marl_ray.rollout.mapping import Player
from marl_ray.selfplay.ratings import fit_ratings, points_of, rating_intervals
from marl_ray.selfplay.sides import RESULTS, Side, results
from marl_ray.support.pages import html_table, html_text, write_page
from marl_ray.support.turns import to_the_end
from marl_ray.support.values import Values

METHOD = (
    "Ratings are Bradley-Terry's, with random play at 0: a lead of 400 means odds of 10 to 1. Brackets hold 95% "
    "bootstrap intervals. One number cannot show that A beats B, B beats C and C beats A, so read the table too."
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
    pairs = list(permutations(range(len(names)), 2))
    for first, second in pairs:
        progress(len(matches), len(pairs))
        seated = [(everyone[first], sides[0].seats), (everyone[second], sides[1].seats)]
        episodes = to_the_end(evaluation.play(RandomPolicy(spec, seed), players=seated, match=[len(matches)]))
        counts[first, second] = [np.count_nonzero(results(sides[0], episodes) == it) for it in RESULTS.values()]
        match: Values = {"players": [names[first], names[second]]}
        match |= zip(("wins", "draws", "losses"), counts[first, second].tolist(), strict=True)
        matches.append(match | {"returns": [float(episodes.returns[:, side.seats].mean()) for side in sides]})
    points = points_of(counts)
    ratings, (low, high) = fit_ratings(points), rating_intervals(counts, draw_seed(seed, Stream.RESAMPLING))
    order = np.argsort(-ratings, kind="stable")
    return {
        "sides": [side.name for side in sides],
        "games_per_side": int(counts[0, 1].sum()),
        "players": [{"name": names[it], "rating": ratings[it], "low": low[it], "high": high[it]} for it in order],
        "table": [[None if i == j else points[i, j] / (points[i, j] + points[j, i]) for j in order] for i in order],
        "matches": matches,
    }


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
