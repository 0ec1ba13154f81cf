"""Other people's envs with default settings: each is checked, trained, resumed, and evaluated beside random play.

Arguments choose among them.
"""

import json
import math
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.harness import describe_machine, scratch, train, verdict

EXAMPLES = Path(__file__).parents[1] / "examples"
# Each with its arguments, its seconds of training, and its evaluation episodes.
TASKS = {
    "intersection": ("gym:highway_env:intersection-multi-agent-v1", {}, 400, 60),
    "gather": (f"vmas:{EXAMPLES}/vmas_scenario.py:Gather", {}, 30, 100),
}
RESUMED_SHARE = 0.1


def command(*words: object) -> str:
    words = (sys.executable, "-m", "marl_ray", *map(str, words))
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout


def beats_random(folder: Path, name: str) -> bool:
    env, kwargs, seconds, episodes = TASKS[name]
    checked = command("check", env, "--env-kwargs", json.dumps(kwargs), "--episodes", 3)
    advice = [word for found in re.findall(r"--set .*", checked) for word in found.split()]
    first = train(folder, "--env", env, "--env-kwargs", json.dumps(kwargs), "--seconds", seconds, *advice)
    second = train(folder, "--resume", "--seconds", seconds * RESUMED_SHARE)
    randomly = [word for group in re.findall(r"(?m)^group +(\w+)", checked) for word in ("--play", f"{group}=random")]
    playing = [["evaluate", folder, "--episodes", episodes, "--json", *words] for words in ([], randomly)]
    with ThreadPoolExecutor() as pool:
        ours, random = (json.loads(it) for it in pool.map(lambda words: command(*words), playing))
    errors = [it["episode_return_std"] / (episodes - 1) ** 0.5 for it in (ours, random)]
    print(
        f"{name}: {ours['episode_return']:.1f} +- {errors[0]:.1f}, random {random['episode_return']:.1f} +- "
        f"{errors[1]:.1f}, summed over agents; {second.summary['env_steps']:,} steps in "
        f"{first.wall_seconds + second.wall_seconds:.0f} s from start to exit; advice: {' '.join(advice) or 'none'}",
        flush=True,
    )
    return ours["episode_return"] - random["episode_return"] > 3 * math.hypot(*errors)


def main() -> None:
    describe_machine()
    with scratch() as folder:
        names = sys.argv[1:] or TASKS
        verdict({f"{name} beats random play by 3 standard errors": beats_random(folder / name, name) for name in names})


if __name__ == "__main__":
    main()
