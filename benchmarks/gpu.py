"""Each family on the CPU and on a GPU, eager and compiled, with and without Ray. It writes comparisons.md."""

import argparse
import json
import os
import re
import sys
from pathlib import Path
from statistics import median

import torch

from benchmarks import learner
from benchmarks.bench import DOCS, MATCHED, VMAS, ours, theirs
from benchmarks.harness import scratch, train, verdict

FAMILIES = {"MAPPO": "mappo", "A3C": "a3c", "QMIX": "qmix", "MADDPG": "maddpg"}
GRAPHS = ["--device", "cuda", "--set", "compile=graphs"]
DEVICES = {"CPU": ["--device", "cpu"], "GPU": ["--device", "cuda"], "GPU, graphs": GRAPHS}
RUNTIMES = {"--local": ["--local"], "Ray": ["--address", "local"]}
PLACES = {f"{device}, {runtime}": [*DEVICES[device], *RUNTIMES[runtime]] for device in DEVICES for runtime in RUNTIMES}
WAYS = {"cpu off": "CPU", "cpu torch": "CPU, torch", "cuda off": "GPU, off", "cuda graphs": "GPU, graphs"}
WAYS["cuda torch"] = "GPU, torch"
ENVS = 4096
BALANCE = ["--env", "vmas:balance", "--env-kwargs", '{"n_agents": 4, "continuous_actions": false}']
SCENARIOS = {"simple_spread": VMAS, "balance": BALANCE}
QUIET = ["--set", "evaluation.episodes=0"]


def alone(folder: Path, given: argparse.Namespace) -> dict:
    return learner.measure(list(learner.WORKLOADS), ["cpu", "cuda"], learner.usual_threads())


def runs(folder: Path, given: argparse.Namespace) -> dict:
    return {
        name: {
            place: ours(folder / f"{algo}-{index}", ["--algo", algo, *words, *QUIET], given.seconds)["rates"]
            for index, (place, words) in enumerate(PLACES.items())
        }
        for name, algo in FAMILIES.items()
    }


def peers(folder: Path, given: argparse.Namespace) -> dict:
    found = {}
    for name, words in SCENARIOS.items():
        matched = [*MATCHED, *words, "--local", *GRAPHS, *QUIET, f"batch.envs={ENVS}"]
        found[name] = {
            "ours": ours(folder / name, matched, 2 * given.seconds)["rates"],
            "theirs": theirs(
                given.peers, folder / f"{name}.jsonl", "benchmarl-mappo", 2 * given.seconds, "cuda", ENVS, name
            )["rates"],
        }
    return found


def learning(folder: Path, given: argparse.Namespace) -> dict:
    found: dict[str, dict] = {}
    for scenario in ("balance", "navigation"):
        for device in ("CPU", "GPU, graphs"):
            words = ["--env", f"vmas:{scenario}", "--seconds", 4 * given.seconds, *RUNTIMES["Ray"], *DEVICES[device]]
            summary = train(folder / f"{scenario}-{device[:3]}", *words).summary
            kept = ("seconds", "env_steps", "workers", "evaluation_score")
            found.setdefault(scenario, {})[device] = {name: summary[name] for name in kept}
    return found


PARTS = {it.__name__: it for it in (alone, runs, peers, learning)}


def _rate(rate: float) -> str:
    return f"{float(f'{rate:.3g}'):,.0f}"


def _table(head: list[str], rows: list[list[str]]) -> str:
    return "\n".join([f"| {' | '.join(head)} |", "|---" * len(head) + "|", *(f"| {' | '.join(it)} |" for it in rows)])


def table(part: str, found: dict) -> str:
    if part == "alone":
        rows = [[name, *(_rate(it[way]["rate"]) if way in it else "" for way in WAYS)] for name, it in found.items()]
        return _table(["steps/s, by `compile`", *WAYS.values()], rows)
    if part == "runs":
        rows = [[name, *(_rate(median(it[place])) for place in PLACES)] for name, it in found.items()]
        return _table(["steps/s", *PLACES], rows)
    if part == "peers":
        rates = {name: (median(it["ours"]), median(it["theirs"])) for name, it in found.items()}
        rows = [[name, _rate(own), _rate(other), f"{own / other:.1f}"] for name, (own, other) in rates.items()]
        return _table(["steps/s", "this package", "BenchMARL", "ratio"], rows)
    rows = [
        [name, *(f"{it['evaluation_score']:.3g} after {it['env_steps'] / 1e6:.2g}M steps" for it in both.values())]
        for name, both in found.items()
    ]
    return _table(["greedy return", "workers and a CPU learner", "all on the GPU"], rows)


def write(docs: Path, found: dict) -> None:
    (docs / "gpu.json").write_text(json.dumps(found, indent=1) + "\n")
    page = (docs / "comparisons.md").read_text()
    for part, it in found.items():
        text = f"<!-- {part} -->\n{table(part, it['found'])}\n\nOn an {it['machine']}.\n<!-- /{part} -->"
        page = re.sub(rf"(?s)<!-- {part} -->.*<!-- /{part} -->", lambda _, text=text: text, page)
    (docs / "comparisons.md").write_text(page)


def targets(found: dict) -> dict[str, bool]:
    checks = {}
    if "alone" in found:
        rates = {name: it["cuda graphs"]["rate"] for name, it in found["alone"]["found"].items()}
        for name in ("MAPPO", "MAPPO, 4,096 envs"):
            checks[f"the learner takes 4M steps/s of {name}: {_rate(rates[name])}"] = rates[name] >= 4e6
    for name, it in found.get("peers", {}).get("found", {}).items():
        ratio = median(it["ours"]) / median(it["theirs"])
        checks[f"3 times BenchMARL on VMAS {name}: {ratio:.1f}"] = ratio >= 3
    return checks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=list(PARTS), default=list(PARTS), help="with none, just the page")
    parser.add_argument("--peers", default=sys.executable, help="a Python that has BenchMARL")
    parser.add_argument("--seconds", type=float, default=5, help="of a run. Those on VMAS take 2 or 4 times as long.")
    parser.add_argument("--docs", type=Path, default=DOCS)
    given = parser.parse_args()
    file = given.docs / "gpu.json"
    found = json.loads(file.read_text()) if file.exists() else {}
    with scratch() as folder:
        for part in given.only:
            machine = f"{torch.cuda.get_device_name()} with {os.cpu_count()} CPU cores, and torch {torch.__version__}"
            found[part] = {"machine": machine, "found": PARTS[part](folder, given)}
            print(table(part, found[part]["found"]), flush=True)
            write(given.docs, found)
    write(given.docs, found)
    verdict(targets(found))


if __name__ == "__main__":
    main()
