"""Trains games with the defaults, keeps each run in docs/self-play.json, and writes docs/comparisons.md.

Each run is one process on one core, and as many go at once as there are cores. What the file already has is skipped.
"""

import argparse
import io
import json
import re
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from benchmarks.results import add_job_flags, add_result, run_jobs, shown_scores, train_on_one_core

SEEDS, GAMES, SEARCHED_GAMES = 3, 1000, 200
RATED = {"evaluation": {}}  # as a user's run is, which takes an eighth of its time
PLAY = {"self_play": True}
STAKES = {"env": "spiel:matrix_brps", "algo": "ippo", "steps": 600_000}
EQUILIBRIUM = np.array([1, 10, 5]) / 16
SHORT_CONNECT = {"env": "spiel:connect_four", "steps": 450_000}
KEPT = {"checkpoint": {"seconds": 15, "keep": 1000}}


def command(*words: object) -> dict:
    from marl_ray.cli.main import main

    with redirect_stdout(output := io.StringIO()):
        assert main([*map(str, words), "--json"]) == 0
    return json.loads(output.getvalue())


def exploitability(folder: Path) -> dict:
    return {"exploitability": command("evaluate", folder, "--exploitability")["exploitability"]}


def _evaluations(folder: Path) -> list[dict]:
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if "evaluation/rating" in line]


def over_time(folder: Path) -> dict:
    """Of the checkpoints nearest to each quarter of the run, and of all that were rated."""
    from scipy.stats import spearmanr

    from marl_ray.runs.folder import find_checkpoint

    saved = {int(it.name.partition("-")[2]): it for it in (folder / "checkpoints").glob("step-*")}
    seconds = {step: find_checkpoint(it).counters["seconds"] for step, it in saved.items()}
    ends = [min(saved, key=lambda step: abs(seconds[step] - part * seconds[max(saved)] / 4)) for part in (1, 2, 3, 4)]
    ratings = {it["evaluation/env_steps"]: it["evaluation/rating"] for it in _evaluations(folder)}
    exact = {step: exploitability(saved[step])["exploitability"] for step in {*ends, *ratings}}
    found = {f"exploitability after quarter {part}": exact[step] for part, step in enumerate(ends, 1)}
    agreement = -spearmanr(list(ratings.values()), [exact[step] for step in ratings]).statistic
    return found | {"rank correlation of the rating and a low exploitability": float(agreement)}


def rising(folder: Path) -> dict:
    first, *_, last = (it["evaluation/rating"] for it in _evaluations(folder))
    found = {"first rating": first, "last rating": last}
    for own, other in (("adversary", "agent_0"), ("agent_0", "adversary")):
        for name, player in (("random play's", "random"), ("the run's", folder)):
            result = command(
                "evaluate", player, "--env", "simple_tag", "--episodes", GAMES, "--play", f"{other}=random"
            )
            found[f"{name} return as {own}, against random"] = result[f"return/{own}"]
    return found


def distance(folder: Path) -> dict:
    import pyspiel

    from marl_ray import load_policy

    state, policy, gaps = pyspiel.load_game_as_turn_based("matrix_brps").new_initial_state(), load_policy(folder), []
    for player in (0, 1):
        (chances,) = policy.probabilities({f"player_{player}": state.information_state_tensor(player)}).values()
        gaps.append(np.abs(chances - EQUILIBRIUM).max())
        state.apply_action(0)
    return {"largest error of a probability": float(max(gaps))}


def _rates(folder: Path, seats: tuple[str, str], opponent: str, word: str, name: str, games: int = GAMES) -> dict:
    """Of the network alone."""
    found = {}
    for own, other in (seats, seats[::-1]):
        result = command("evaluate", folder, "--episodes", games, "--play", f"{other}={opponent}", "--search", 0)
        found[f"{word} rate against {name} as {own}"] = result[f"{word}_rate/{own}"]
    return found


def _points(folder: Path, rollouts: int) -> dict:
    shares = []
    for own, other in (("player_0", "player_1"), ("player_1", "player_0")):
        result = command("evaluate", folder, "--episodes", SEARCHED_GAMES // 2, "--play", f"{other}=mcts:{rollouts}")
        shares.append([it[f"win_rate/{own}"] + it[f"draw_rate/{own}"] / 2 for it in (result["without_search"], result)])
    names = f"points against mcts:{rollouts}", f"points against mcts:{rollouts}, with search"
    return dict(zip(names, np.mean(shares, 0).tolist(), strict=True))


def hexagons(folder: Path) -> dict:
    return _points(folder, 100)


def gomoku(folder: Path) -> dict:
    return _rates(
        folder, ("black", "white"), "benchmarks.gomoku:win_or_block", "win", "win-or-block", SEARCHED_GAMES // 2
    )


def tic_tac_toe(folder: Path) -> dict:
    return _rates(folder, ("player_1", "player_2"), "random", "loss", "random")


def connect_four(folder: Path) -> dict:
    seats = ("player_0", "player_1")
    found = _rates(folder, seats, "random", "win", "random")
    found |= _rates(folder, seats, "benchmarks.scripted:win_or_block", "win", "win-or-block")
    found |= _points(folder, 1000)
    result = command("tournament", folder, "--past", 3, "--episodes", 200)
    places = {it["name"]: place for place, it in enumerate(result["players"])}
    quarters = sorted((it for it in places if " at update " in it), key=lambda it: int(re.sub(r".* |,", "", it)))
    order = [places[it] for it in (*quarters, str(folder))]
    return found | {
        f"quarter {it + 1}'s points against quarter {it}": result["table"][order[it]][order[it - 1]] for it in (1, 2, 3)
    }


def unseen(folder: Path) -> dict:
    """Against the other seeds' runs that had no pool. Train those first."""
    others = [it for it in sorted(folder.parent.glob("short-connect-plain-*")) if it.name[-1] != folder.name[-1]]
    assert len(others) == SEEDS - 1, "train the rows `short connect` first"
    result = command("tournament", folder, *others, "--episodes", SEARCHED_GAMES)
    places = {it["name"]: place for place, it in enumerate(result["players"])}
    return {"points": float(np.mean([result["table"][places[str(folder)]][places[str(it)]] for it in others]))}


# By name: the title, the settings (or None, if it only judges), and what is measured.
ROWS = {
    "kuhn": ("Kuhn poker, 500,000 episodes", PLAY | {"env": "spiel:kuhn_poker", "episodes": 500_000}, exploitability),
    "kuhn long": (
        "Kuhn poker, 1,500,000 episodes",
        PLAY | {"env": "spiel:kuhn_poker", "episodes": 1_500_000},
        exploitability,
    ),
    "leduc short": (
        "Leduc, 500,000 episodes",
        PLAY | {"env": "spiel:leduc_poker", "episodes": 500_000},
        exploitability,
    ),
    "leduc long": ("Leduc, 15 minutes", PLAY | {"env": "spiel:leduc_poker", "seconds": 900} | RATED | KEPT, over_time),
    "stakes pool": ("biased rock, paper, scissors, IPPO", PLAY | STAKES, distance),
    "stakes plain": ("the same without `--self-play`", STAKES, distance),
    "connect": ("connect four, 15 minutes", PLAY | RATED | {"env": "spiel:connect_four", "seconds": 900}, connect_four),
    "gomoku": (
        "five in a row, 8 x 8, 10 minutes",
        PLAY | RATED | {"env": "benchmarks.gomoku:Gomoku", "seconds": 600},
        gomoku,
    ),
    "hex": ("hex, 7 x 7, 10 minutes", PLAY | RATED | {"env": "spiel:hex(board_size=7)", "seconds": 600}, hexagons),
    "tictactoe": (
        "tic-tac-toe without `--self-play`, 2 minutes",
        {"env": "pettingzoo.classic.tictactoe_v3", "seconds": 120},
        tic_tac_toe,
    ),
    "tag": ("simple_tag, 1.5M steps", PLAY | RATED | {"env": "simple_tag", "steps": 1_500_000}, rising),
    "short connect pool": ("connect four, 450,000 steps", PLAY | SHORT_CONNECT, None),
    "short connect plain": ("the same without a pool", SHORT_CONNECT | {"self_play": {"pool_share": 0}}, None),
    "unseen short connect pool": ("those runs against other seeds that had no pool", None, unseen),
    "unseen short connect plain": ("the same without a pool", None, unseen),
}


def job(name: str, seed: str, runs: Path) -> dict:
    _, settings, measure = ROWS[name]
    folder, found = runs / f"{name.removeprefix('unseen ').replace(' ', '-')}-{seed}", {}
    if settings:
        summary = train_on_one_core({"evaluation": {"episodes": 0}} | settings | {"seed": int(seed)}, folder)
        found = {"steps": summary["env_steps"], "steps/s": summary["env_steps"] / summary["seconds"]}
    return found | (measure(folder) if measure else {})


def write_table(docs: Path, results: dict) -> None:
    lines = ["| game | runs | measure | median and range |", "|---|---|---|---|"]
    for name, (title, _, measure) in ROWS.items():
        runs = list(results.get(name, {}).values())
        keys = [it for it in runs[0] if it != "steps" and (it == "steps/s") != bool(measure)] if runs else []
        for index, key in enumerate(keys):
            heading = f"| {title} | {len(runs)} " if not index else "| | "
            lines.append(f"{heading}| {key} | {shown_scores([run[key] for run in runs])} |")
    page, table = docs / "comparisons.md", "\n".join(["<!-- results -->", *lines, "<!-- /results -->"])
    page.write_text(re.sub("(?s)<!-- results -->.*<!-- /results -->", table, page.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_job_flags(parser, "self-play")
    given = parser.parse_args()
    names = [name for name in ROWS if name.startswith(tuple(given.rows))]
    wanted = [(name, str(seed)) for name in names for seed in range(min(given.seeds, SEEDS))]
    file = given.docs / "self-play.json"
    run_jobs(job, wanted, (given.runs,), given, lambda *result: add_result(file, write_table, *result))


if __name__ == "__main__":
    main()
