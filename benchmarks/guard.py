"""Shows that a change leaves learning as it was: short synchronous runs of every family must repeat bit for bit.

Run it before the change to record FILE, and again afterwards to compare. The digests hold for one processor only.
"""

import argparse
import hashlib
import json
import sys
from pathlib import Path

from benchmarks.harness import scratch
from marl_ray import Config, Trainer
from tests.toys import toy

SHIFTS, AIM = toy("tasks:Shifts"), toy("tasks:Aim")
SMALL = {"steps": 1200, "batch": {"envs": 8, "length": 12}, "model": {"hidden": [16]}}
SOON = {"replay_warmup": 200, "replay_ratio": 2}
STAGES = [{"env_kwargs": {"max_cycles": 5}, "until_steps": 500}, {"env_kwargs": {"max_cycles": 9}}]
CASES = {
    "defaults, surveyed": {"env": toy("tasks:Recall"), "steps": 9000, "batch": {}, "model": {}},
    "defaults, batched": {"steps": 40_000, "batch": {}, "model": {}},
    "defaults, many workers": {"algo": "qmix", "env": SHIFTS, "workers": 2, "step_cost": "quick", "batch": {}},
    "mappo with memory": {"env": SHIFTS, "rnn": "lstm", "workers": 2},
    "ippo with a time limit": {"algo": "ippo", "env": AIM, "max_episode_steps": 3, "algorithm": {"gamma": 0.9}},
    "happo on sets": {"algo": "happo", "env": toy("sets:Market")},
    "mat": {"algo": "mat", "env": toy("sets:Whispers")},
    "a3c": {"algo": "a3c", "env": SHIFTS, "workers": 2, "batch": {"envs": 4, "length": 12}},
    "pqn with novelty": {"algo": "pqn", "env": SHIFTS, "algorithm": {"novelty": 0.1}},
    "qmix with a burn-in": {
        "algo": "qmix",
        "env": SHIFTS,
        "rnn": "gru",
        "algorithm": SOON | {"priority_exponent": 0.6},
    },
    "iql in turns": {"algo": "iql", "env": "pettingzoo.classic.tictactoe_v3", "algorithm": SOON | {"gamma": 0.9}},
    "vdn on images": {"algo": "vdn", "env": toy("spaces:Spot"), "steps": 400, "algorithm": SOON | {"sample_size": 4}},
    "matd3": {"algo": "matd3", "env": AIM, "algorithm": SOON},
    "masac": {"algo": "masac", "env": "simple_reference", "algorithm": SOON},
    "a model of one's own": {"env": SHIFTS, "model": {"custom": toy("models:Counter")}},
    "rollouts on the learner": {"env": toy("on_tensors:Echo"), "rollouts": "learner", "rnn": "gru"},
    "a curriculum": {"env": "simple", "curriculum": STAGES},
    "self-play in turns": {
        "env": "spiel:kuhn_poker",
        "self_play": {"snapshot_updates": 2, "opponents": ["random"], "pool_share": 0.5},
        "evaluation": {"episodes": 8, "steps": 2400},
    },
    "self-play at once": {"env": toy("games:Stakes"), "self_play": {"snapshot_updates": 2}},
}


def digests(settings: dict, folder: Path) -> dict[str, str]:
    """Of a run, and of the same run once it has been resumed for a larger budget."""
    values = SMALL | {"local": True, "max_lag": 0, "learner_threads": 1, "seed": 3, "run_dir": folder} | settings
    found = {}
    for turn, more in (("run", {}), ("resumed", {"resume": True, "steps": values["steps"] * 5 // 4})):
        summary = Trainer(Config.parse(values | more), quiet=True).run()
        latest = max((folder / "checkpoints").glob("step-*"))
        files = [latest / "policy.safetensors", latest / "learner.safetensors", folder / "config.yaml"]
        found |= {f"{turn} {it.name}": hashlib.sha256(it.read_bytes()).hexdigest()[:16] for it in files}
        found[f"{turn} scores"] = repr([summary[it] for it in ("env_steps", "episodes", "evaluation_score")])
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("cases", nargs="*", default=[""], help="only those whose names start with one of these")
    given = parser.parse_args()
    recorded, differing = json.loads(given.file.read_text()) if given.file.exists() else {}, 0
    with scratch() as home:
        for index, name in enumerate(it for it in CASES if it.startswith(tuple(given.cases))):
            found, known = digests(CASES[name], home / str(index)), name in recorded
            changed = [key for key, value in recorded.setdefault(name, found).items() if found[key] != value]
            print(f"{name}: {'differs in ' + ', '.join(changed) if changed else 'the same' if known else 'recorded'}")
            differing += bool(changed)
            given.file.write_text(json.dumps(recorded, indent=1))
    sys.exit(differing > 0)


if __name__ == "__main__":
    main()
