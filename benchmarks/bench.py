"""This package beside JAX, RLlib and BenchMARL, in one run on one idle machine.

It writes docs/bench.json, and from that the table in docs/performance.md and docs/bench.png.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from itertools import count
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.harness import (
    MPE2,
    REFERENCE_RATE,
    bare_rate,
    bare_rate_on_all_cores,
    score,
    scratch,
    train,
    verdict,
    watch,
)
from tests.making import lines

DOCS, PEERS = Path(__file__).parents[1] / "docs", Path(__file__).with_name("peers.py")
JAX_PEER = PEERS.with_name("jax_peer.py")
VMAS = ["--env", "vmas:simple_spread", "--env-kwargs", '{"max_steps": 25, "continuous_actions": false}']
MATCHED, ADAM = ["--config", "matched"], ["--set", "algorithm.optimiser=adam", "algorithm.lr=0.003"]
FLOPS_PER_STEP, GOAL, QUICK_SECONDS, ROUNDS = 340_000, -28, 20, 3
OURS = {
    "MAPPO, built-in": MATCHED,
    "MAPPO, built-in, uncompiled": [*MATCHED, "--set", "compile=off"],
    "MAPPO with a GRU, built-in": [*MATCHED, "--rnn", "gru"],
    "MAPPO, built-in, --local": [*MATCHED, "--local"],
    "MAPPO, mpe2": [*MATCHED, "--env", MPE2],
    "MAPPO, mpe2, --local": [*MATCHED, "--env", MPE2, "--local"],
    "MAPPO, VMAS": [*MATCHED, *VMAS],
    "QMIX, built-in": ["--algo", "qmix", *ADAM],
    "MADDPG, built-in": ["--algo", "maddpg", *ADAM[:2]],
    "MASAC, built-in": ["--algo", "masac", *ADAM[:2], "algorithm.actor_delay=1"],
}
COMPILED_FIRST = [f"{it}, built-in" for it in ("MAPPO", "QMIX", "MADDPG", "MASAC")]  # as no rate counts JAX's compiling
IN_JAX = {"JAX MAPPO, JaxMARL": "mlp", "JAX MAPPO with a GRU, JaxMARL": "gru"}
THEIRS = IN_JAX | {
    "RLlib APPO, mpe2": "rllib-appo",
    "RLlib PPO, mpe2": "rllib-ppo",
    "BenchMARL MAPPO, VMAS": "benchmarl-mappo",
    "BenchMARL QMIX, VMAS": "benchmarl-qmix",
    "BenchMARL MADDPG, VMAS": "benchmarl-maddpg",
    "BenchMARL MASAC, VMAS": "benchmarl-masac",
}
# A shared machine's speed drifts within minutes, so systems that are compared take turns.
IN_TURNS = ["JAX MAPPO with a GRU, JaxMARL", "MAPPO with a GRU, built-in", "JAX MAPPO, JaxMARL"]
IN_TURNS += ["MAPPO, built-in", "MAPPO, built-in, uncompiled", "MAPPO, built-in, --local"]
IN_TURNS += ["BenchMARL MAPPO, VMAS", "MAPPO, VMAS"]
IN_TURNS += ["QMIX, built-in", "BenchMARL QMIX, VMAS", "MADDPG, built-in", "BenchMARL MADDPG, VMAS"]
IN_TURNS += ["MASAC, built-in", "BenchMARL MASAC, VMAS"]


def describe(marks: list[dict], start_up: float, peak: int) -> dict:
    """From a run's lines of `time`, `env_steps` and `score`: its rate in each third, after its first line."""
    times, steps = (np.array([mark[key] for mark in marks]) for key in ("time", "env_steps"))
    edges = np.unique(np.linspace(0, len(marks) - 1, 4).round().astype(int))
    reached = next((mark for mark in marks if (mark["score"] or -np.inf) >= GOAL), None)
    return {
        "rates": (np.diff(steps[edges]) / np.diff(times[edges])).round().tolist(),
        "start_up_seconds": round(start_up, 1),
        "peak_bytes": peak,
        "last": {"seconds": round(times[-1] - times[0]), "env_steps": int(steps[-1]), "score": marks[-1]["score"]},
        "reached_goal": reached and {"seconds": reached["time"] - times[0], "env_steps": reached["env_steps"]},
    }


def ours(folder: Path, words: list, seconds: float) -> dict:
    run = train(folder, *words, "--seconds", seconds)
    marks = [
        {"time": it["seconds"], "env_steps": it["env_steps"], "score": it.get("score")}
        for it in lines(folder)[:-1]
        if "policy_lag_max" in it
    ]
    return describe(marks, run.first_line_seconds, run.peak_bytes) | {
        "ray_up_to_first_update": run.first_line_seconds - run.ready_seconds
    }


def theirs(python: str, file: Path, name: str, seconds: float, *more: object) -> dict:
    began = time.time()
    program = [sys.executable, str(JAX_PEER)] if name in IN_JAX.values() else [python, str(PEERS)]
    peak, _ = watch([*program, name, *map(str, (seconds, file, *more))], [], stderr=subprocess.DEVNULL)
    marks = [json.loads(line) for line in file.read_text().splitlines()]
    return describe(marks, marks[0]["time"] - began, peak)


def matrix_limit() -> float:
    """Steps a second if the matched workload's arithmetic ran at this machine's best matrix-multiply rate."""
    import torch

    from marl_ray.models.kernels import product

    x, best = torch.randn(2048, 2048), float("inf")
    for multiply in [torch.mm, product] * 5:
        began = time.perf_counter()
        multiply(x, x)
        best = min(best, time.perf_counter() - began)
    return 2 * 2048**3 / best / FLOPS_PER_STEP


def answer_seconds(*words: str) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "marl_ray.train", *words], capture_output=True)
    return time.perf_counter() - began


def pooled(runs: list[dict]) -> dict:
    """The run of middling speed, with each run's median as its rates."""
    ranked = sorted(runs, key=lambda run: median(run["rates"]))
    return ranked[len(runs) // 2] | {"rates": [median(run["rates"]) for run in runs]}


def measure(python: str, seconds: float, short: bool) -> dict:
    found = {"cores": os.cpu_count(), "bare_rate": bare_rate(), "matrix_limit": matrix_limit()}
    found["answer_seconds"] = max(median(answer_seconds(word) for _ in range(3)) for word in ("--help", "--wokers=2"))
    print(found, flush=True)
    stretch, quick, serial = REFERENCE_RATE / found["bare_rate"], [], count()
    long = 10 * QUICK_SECONDS * stretch
    with scratch() as folder:

        def one(name: str, seconds: float) -> dict:
            place = folder / str(next(serial))
            if name in OURS:  # the peers do not evaluate while they train
                run = ours(place, [*OURS[name], "--set", "evaluation.episodes=0"], seconds)
            else:
                run = theirs(python, place, THEIRS[name], seconds)
            print(name, run, flush=True)
            return run

        for name in COMPILED_FIRST:
            subprocess.run([sys.executable, "-m", "benchmarks.warm", *OURS[name], f"--seconds={seconds}"], check=True)
        rounds = [{name: one(name, seconds) for name in IN_TURNS} for _ in range(ROUNDS)]
        systems = {name: pooled([it[name] for it in rounds]) for name in IN_TURNS}
        systems["RLlib APPO, mpe2"] = one("RLlib APPO, mpe2", seconds)
        systems["RLlib PPO, mpe2"] = one("RLlib PPO, mpe2", 3 * seconds if short else long)
        before = bare_rate_on_all_cores()
        systems["MAPPO, mpe2"] = one("MAPPO, mpe2", 3 * seconds * stretch)
        found["bare_rate_on_all_cores"] = (before + bare_rate_on_all_cores()) / 2
        systems["MAPPO, mpe2, --local"] = one("MAPPO, mpe2, --local", 3 * seconds * stretch)
        for seed in range(5):
            run = ours(folder / f"quick-{seed}", ["--seed", seed], QUICK_SECONDS * stretch)
            quick.append(run | {"on_mpe2": score(folder / f"quick-{seed}", 300, "--env", MPE2)})
            print(f"defaults, seed {seed}", quick[-1], flush=True)
        systems["MAPPO, built-in, defaults"] = pooled(quick)
        found["jax_to_goal"] = one("JAX MAPPO, JaxMARL", 3 * QUICK_SECONDS * stretch)
        found["scores"] = {
            "quick": [run["on_mpe2"] for run in quick],
            "quick_reached_goal": [run["reached_goal"] for run in quick],
        }
        if not short:
            train(folder / "vmas", *VMAS, "--seconds", QUICK_SECONDS * stretch)
            train(folder / "best", "--config", "spread_best", "--seconds", 180 * stretch)
            found["scores"] |= {
                "quick_on_vmas": score(folder / "vmas", 300),
                "benchmarl_on_vmas": one("BenchMARL MAPPO, VMAS", long)["last"]["score"],
                "best": score(folder / "best", 1000, "--env", MPE2),
            }
    return found | {"systems": systems}


def publish(found: dict) -> None:
    from matplotlib.figure import Figure

    ranked = sorted(found["systems"].items(), key=lambda item: -median(item[1]["rates"]))
    bare = f"The bare rate was {found['bare_rate']:,.0f}, and on all cores {found['bare_rate_on_all_cores']:,.0f}."
    text = [
        bare,
        "",
        "| system and env | steps/s | start-up | memory | training return at the end |",
        "|---" * 5 + "|",
    ]
    for name, it in ranked:
        rate, last = f"{median(it['rates']):,.0f} ({min(it['rates']):,.0f} to {max(it['rates']):,.0f})", it["last"]
        end = f"{last['score']:.0f} after {last['seconds']} s and {last['env_steps'] / 1e6:.2g}M steps"
        text.append(f"| {name} | {rate} | {it['start_up_seconds']:.0f} s | {it['peak_bytes'] / 1e9:.1f} GB | {end} |")
    page = DOCS / "performance.md"
    page.write_text(
        re.sub(
            r"(?s)(<!-- bench -->\n).*(<!-- /bench -->)",
            lambda it: it[1] + "\n".join(text) + "\n" + it[2],
            page.read_text(),
        )
    )
    axes = (figure := Figure((7.5, 4), layout="constrained")).subplots()
    colours = ["0.6" if name in THEIRS else "C0" for name, _ in ranked]
    axes.bar_label(
        axes.barh([name for name, _ in ranked], [median(it["rates"]) for _, it in ranked], color=colours),
        fmt="{:,.0f}",
        padding=3,
    )
    axes.set(xscale="log", xlabel=f"steps a second on {found['cores']} cores (peers in grey)", xmargin=0.16)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "bench.png", dpi=110)


def targets(found: dict) -> list[tuple[str, str, bool]]:
    rates = {name: median(it["rates"]) for name, it in found["systems"].items()}
    compiled, python = rates["MAPPO, built-in"], rates["MAPPO, mpe2"]
    ratios = [
        ("MAPPO over JAX's", compiled / rates["JAX MAPPO, JaxMARL"], 1.25),
        ("the same with a GRU", rates["MAPPO with a GRU, built-in"] / rates["JAX MAPPO with a GRU, JaxMARL"], 1.25),
        ("MAPPO over RLlib's PPO", compiled / rates["RLlib PPO, mpe2"], 50),
        ("MAPPO over BenchMARL's", compiled / rates["BenchMARL MAPPO, VMAS"], 3),
        ("MAPPO over the matrix-multiply limit", compiled / found["matrix_limit"], 0.5),
        ("on mpe2, over bare envs on all cores", python / found["bare_rate_on_all_cores"], 0.8),
        ("on mpe2, over RLlib's best", python / max(rates["RLlib PPO, mpe2"], rates["RLlib APPO, mpe2"]), 2),
        *(
            (f"{it} over BenchMARL's", rates[f"{it}, built-in"] / rates[f"BenchMARL {it}, VMAS"], least)
            for it, least in (("QMIX", 3), ("MADDPG", 3), ("MASAC", 3))
        ),
        ("Ray over --local, built-in", compiled / rates["MAPPO, built-in, --local"], 0.8),
        ("Ray over --local, mpe2", python / rates["MAPPO, mpe2, --local"], 1),
    ]
    return [
        *((f"{name}: {least:g}", f"{it:.3g}", it >= least) for name, it, least in ratios),
        ("--help and a refused flag answer in 1 s", f"{found['answer_seconds']:.2f} s", found["answer_seconds"] < 1),
        *_of_defaults(found),
    ]


def _of_defaults(found: dict) -> list[tuple[str, str, bool]]:
    quick, stretch = found["scores"]["quick"], REFERENCE_RATE / found["bare_rate"]
    first, peak = (found["systems"]["MAPPO, built-in, defaults"][it] for it in ("ray_up_to_first_update", "peak_bytes"))
    spread = f"{median(quick):.1f} ({min(quick):.1f} to {max(quick):.1f})"
    reached = [it for it in found["scores"]["quick_reached_goal"] if it]
    if reached:
        seconds, steps = (median(it[key] for it in reached) for key in ("seconds", "env_steps"))
        spread += f"; in training, {len(reached)} got there, after {seconds:.0f} s and {steps / 1e6:.1f}M steps"
    local, peer = found["systems"]["MAPPO, built-in, --local"]["start_up_seconds"], _to_goal(found["jax_to_goal"])
    own = _to_goal(found["systems"]["MAPPO, built-in, defaults"])
    return [
        ("defaults score -28 on mpe2 in 20 s", spread, median(quick) >= GOAL),
        *(_of_long_runs(found) if "best" in found["scores"] else ()),
        ("from the command to -28, two thirds of JAX's time", f"{own:.0f} s against {peer:.0f} s", own < 2 / 3 * peer),
        ("the first update comes 3 s after Ray is up", f"{first:.1f} s", first <= 3 * stretch),
        ("and 3 s after the command with --local", f"{local:.1f} s", local <= 3 * stretch),
        ("the default run stays under 2.5 GB", f"{peak / 1e9:.2f} GB", peak < 2.5e9),
    ]


def _to_goal(run: dict) -> float:
    return run["start_up_seconds"] + (run["reached_goal"] or {"seconds": np.inf})["seconds"]


def _of_long_runs(found: dict) -> list[tuple[str, str, bool]]:
    ours, theirs, best = (found["scores"][it] for it in ("quick_on_vmas", "benchmarl_on_vmas", "best"))
    rllib = found["systems"]["RLlib PPO, mpe2"]
    return [
        ("RLlib is not at -28 after 200 s", f"{rllib['last']['score']:.0f}", not rllib["reached_goal"]),
        ("on VMAS, 20 s of defaults beat 200 s of BenchMARL", f"{ours:.0f} against {theirs:.0f}", ours > theirs),
        ("the spread_best preset scores -23 in 3 minutes", f"{best:.1f}", best >= -23),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", metavar="PYTHON", help="the peers' interpreter; without it, only publish the file")
    parser.add_argument("--seconds", type=float, default=15, help="for each rate")
    parser.add_argument("--short", action="store_true", help="leave out the three targets that take minutes each")
    given = parser.parse_args()
    if given.peers:
        measured = measure(given.peers, given.seconds, given.short)
        (DOCS / "bench.json").write_text(json.dumps(measured, indent=1) + "\n")
    publish(found := json.loads((DOCS / "bench.json").read_text()))
    if given.peers:
        verdict({f"{target} ({figure})": met for target, figure, met in targets(found)})


if __name__ == "__main__":
    main()
