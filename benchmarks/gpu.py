"""The learner's rate with each feature of a GPU, and whole runs there beside a CPU's. It writes comparisons.md."""

import argparse
import json
import os
import re
import sys
from pathlib import Path
from statistics import median

import torch

from benchmarks import learner
from benchmarks.bench import DOCS, MATCHED, ours, theirs
from benchmarks.harness import scratch, verdict
from marl_ray import Config, Trainer
from marl_ray.launch.memo import keep_findings
from tests.live import local_ray

WAYS = {"cpu off": "CPU", "cuda off": "GPU, off", "cuda graphs": "GPU, graphs", "cuda torch": "GPU, torch"}
RUNS = {
    "MAPPO, 3M steps": {"steps": 3_000_000},
    "A3C, 1M steps": {"algo": "a3c", "steps": 1_000_000},
    "QMIX, 1M steps": {"algo": "qmix", "steps": 1_000_000},
    "MADDPG, 0.5M steps": {"algo": "maddpg", "steps": 500_000},
    "MAPPO, VMAS balance, 15 s": {"env": "vmas:balance", "seconds": 15},
}
ALIKE = 5.0  # on simple_spread, a tenth of the way from random play to a script
PEER_ENVS, PEER_SECONDS = 4096, 8
BALANCE = ["--env", "vmas:balance", "--env-kwargs", '{"n_agents": 4, "continuous_actions": false}']


def alone(folder: Path, peers: str) -> dict:
    return learner.measure(list(learner.WORKLOADS), ["cpu", "cuda"], learner.usual_threads())


def runs(folder: Path, peers: str) -> dict:
    def one(name: str, device: str) -> dict:
        place = folder / f"{list(RUNS).index(name)}-{device}"
        summary = Trainer(Config(run_dir=place, device=device, **RUNS[name]), quiet=True).run()
        kept = {key: summary[key] for key in ("seconds", "env_steps", "workers", "evaluation_score")}
        print(name, device, kept, flush=True)
        return kept

    keep_findings()
    with local_ray():
        return {name: {device: one(name, device) for device in ("cpu", "cuda")} for name in RUNS}


def peer(folder: Path, peers: str) -> dict:
    words = [*MATCHED, *BALANCE, "--local", "--device", "cuda", "--set", "evaluation.episodes=0"]
    return {
        "this package": ours(folder / "ours", [*words, f"batch.envs={PEER_ENVS}"], PEER_SECONDS)["rates"],
        "BenchMARL": theirs(peers, folder / "theirs", "benchmarl-mappo", PEER_SECONDS, "cuda", PEER_ENVS, "balance")[
            "rates"
        ],
    }


PARTS = {it.__name__: it for it in (runs, alone, peer)}


def _rate(rate: float) -> str:
    return f"{float(f'{rate:.3g}'):,.0f}"


def _table(head: list[str], rows: list[list[str]]) -> str:
    return "\n".join([f"| {' | '.join(head)} |", "|---" * len(head) + "|", *(f"| {' | '.join(it)} |" for it in rows)])


def table(part: str, found: dict) -> str:
    if part == "alone":
        rows = [[name, *(_rate(it[way]["rate"]) if way in it else "" for way in WAYS)] for name, it in found.items()]
        return _table(["steps/s, by `compile`", *WAYS.values()], rows)
    if part == "peer":
        return _table(["", "steps/s"], [[name, _rate(median(rates))] for name, rates in found.items()])
    rows = [
        [
            name,
            *(_rate(it["env_steps"] / it["seconds"]) for it in both.values()),
            *(f"{it['evaluation_score']:.1f}" for it in both.values()),
        ]
        for name, both in found.items()
    ]
    return _table(["", "steps/s, CPU", "GPU", "score, CPU", "GPU"], rows)


def write(docs: Path, found: dict) -> None:
    (docs / "gpu.json").write_text(json.dumps(found, indent=1) + "\n")
    page = (docs / "comparisons.md").read_text()
    for part, it in found.items():
        text = f"<!-- {part} -->\n{table(part, it['found'])}\n<!-- /{part} -->"
        page = re.sub(rf"(?s)<!-- {part} -->.*<!-- /{part} -->", lambda _, text=text: text, page)
    machines = " and an ".join({it["machine"]: None for it in found.values()})
    (docs / "comparisons.md").write_text(re.sub(r"(?<=writes these, on an ).*(?=\.\n)", machines, page))


def targets(found: dict) -> dict[str, bool]:
    checks = {}
    for name, both in found.get("runs", {}).get("found", {}).items():
        on_cpu, on_gpu = (both[it]["evaluation_score"] for it in ("cpu", "cuda"))
        if "steps" in RUNS[name]:
            checks[f"{name} learns alike: {on_cpu:.1f} and {on_gpu:.1f}"] = abs(on_gpu - on_cpu) <= ALIKE
        else:
            checks[f"{name} learns no less on the GPU: {on_gpu:.1f} against {on_cpu:.1f}"] = on_gpu >= on_cpu
    if "alone" in found:
        rates = {name: it["cuda graphs"]["rate"] for name, it in found["alone"]["found"].items()}
        for name in ("MAPPO", "MAPPO, 4,096 envs"):
            checks[f"the learner takes 4M steps/s of {name}: {_rate(rates[name])}"] = rates[name] >= 4e6
    if "peer" in found:
        own, other = map(median, found["peer"]["found"].values())
        checks[f"3 times BenchMARL on VMAS balance: {own / other:.1f}"] = own >= 3 * other
    return checks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=list(PARTS), default=list(PARTS), help="with none, just the page")
    parser.add_argument("--peers", default=sys.executable, help="a Python that has BenchMARL")
    parser.add_argument("--docs", type=Path, default=DOCS)
    given = parser.parse_args()
    file = given.docs / "gpu.json"
    found = json.loads(file.read_text()) if file.exists() else {}
    with scratch() as folder:
        for part in given.only:
            machine = f"{torch.cuda.get_device_name()} with {os.cpu_count()} CPU cores, and torch {torch.__version__}"
            found[part] = {"machine": machine, "found": PARTS[part](folder, given.peers)}
            print(table(part, found[part]["found"]), flush=True)
            write(given.docs, found)
    write(given.docs, found)
    verdict(targets(found))


if __name__ == "__main__":
    main()
