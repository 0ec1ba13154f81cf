"""Train over seeds, a grid and random draws of any settings."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from marl_ray.cli import train
from marl_ray.cli.flags import add_set_flag, add_setting_flags, read_count, read_layers
from marl_ray.config.layers import overlay, read_config
from marl_ray.config.schema import Config
from marl_ray.config.yaml_text import read_yaml
from marl_ray.support.errors import InputError, RunError
from marl_ray.support.importing import importing
from marl_ray.support.terminal import greedy, say
from marl_ray.support.values import Values

if TYPE_CHECKING:
    from marl_ray.sweeps.search import Trial

FLAGS = {name: it for name, it in train.FLAGS.items() if name not in ("run_dir", "name", "resume", "address")}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    many: Values = {"action": "extend", "nargs": "+", "default": []}
    parser.add_argument("--out", metavar="DIR", required=True, help="A folder or s3:// address for the trials' runs.")
    parser.add_argument("--grid", metavar="KEY=A,B", help="Try every combination, such as algo=mappo,qmix.", **many)
    draws = "Draw from uniform, loguniform, integer or choice, such as algorithm.clip=uniform:0.1,0.3."
    parser.add_argument("--random", metavar="KEY=KIND:A,B", help=draws, **many)
    parser.add_argument("--samples", metavar="N", help="Random draws. Default: 1.")
    parser.add_argument("--seeds", metavar="N", help="Seeds for each point. Default: 1.")
    parser.add_argument("--early-stop", action="store_const", const="true", help="Stop trials that fall behind (ASHA).")
    parser.add_argument("--pbt", action="store_const", const="true", help="Train the samples as one population.")
    parser.add_argument("--concurrent", metavar="N", help="The most trials at once. Default: as many as fit.")
    parser.add_argument(
        "--file", metavar="FILE", help="A YAML file with these, and with `settings`. Flags override it."
    )
    parser.add_argument(
        "--resume", action="store_true", help="Continue the sweep in DIR, or start it if there is none."
    )
    add_setting_flags(parser, {"address": "ADDR"})
    shared = parser.add_argument_group("settings for every trial")
    add_setting_flags(shared, FLAGS)
    add_set_flag(shared)


def run(arguments: argparse.Namespace) -> None:
    with importing():
        from marl_ray.sweeps.search import MAX_TRIALS, Sweep

    concurrent = read_count("--concurrent", arguments.concurrent, MAX_TRIALS, MAX_TRIALS)
    given = Sweep.parse(_definition(arguments))
    given.trials()

    from marl_ray.sweeps.folder import DONE, SweepFolder

    with SweepFolder(arguments.out, say) as folder:
        sweep = folder.definition(given, arguments.resume)
        trials = sweep.trials()
        if sweep.pbt and arguments.concurrent:
            raise InputError(
                "--concurrent cannot go with --pbt, whose members all take turns on the CPUs that there are."
            )
        _check_all_can_run(trials)
        folder.begin(sweep, {name: it.names for name, it in trials.items() if it.names})
        unfinished = [name for name in trials if folder.outcome(name)["status"] not in DONE]
        left = {name: folder.with_costs(trials[name].settings) for name in unfinished}
        say(f"sweep      {len(trials)} trials in {arguments.out}, {len(left)} to run")
        if left:
            from marl_ray.sweeps.trials import run_trials

            run_trials(
                folder,
                left,
                sweep,
                concurrent,
                arguments.address,
                say,
                lambda it: _tell(it, folder.outcome(it)),
            )
        statuses = [folder.outcome(name)["status"] for name in trials]
    say(", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses)))
    if set(statuses) - {*DONE, "failed"}:
        say("To go on, run the same command with --resume.")
    elif set(statuses) != {"failed"}:
        report = "report" if "://" in arguments.out else Path(arguments.out) / "report"
        say(f"next: marl-ray report {arguments.out} --out {report}")
    if failed := statuses.count("failed"):
        raise RunError(f"{failed} of {len(trials)} trials failed. Their errors are in {arguments.out}/outcomes.json.")


def _definition(arguments: argparse.Namespace) -> Values:
    values = read_config(arguments.file) if arguments.file else {}
    given: Values = {}
    for flag in ("grid", "random"):
        for assignment in getattr(arguments, flag):
            path, _, text = assignment.partition("=")
            kind, _, listed = text.partition(":") if flag == "random" else ("", "", text)
            if not listed.strip():
                raise InputError(
                    f"--{flag} takes key.path={'kind:' * (flag == 'random')}a,b, but it was given {assignment!r}."
                )
            if path.strip() in given.setdefault(flag, {}):
                raise InputError(f"--{flag} names {path} twice. Give its values together.")
            choices = read_yaml(f"[{listed}]", f"--{flag} {path}")
            given[flag][path.strip()] = {kind: choices} if kind else choices
    for name in ("samples", "seeds", "early_stop", "pbt"):
        if (text := getattr(arguments, name)) is not None:
            values[name] = read_yaml(text, f"--{name}")
    for name, above in (given | {"settings": read_layers(arguments, FLAGS)}).items():
        below = values.get(name) or {}
        if isinstance(below, dict):
            values[name] = overlay(below, above) if name == "settings" else below | above
        elif isinstance(below, list) and name == "grid":
            values[name] = [it | above if isinstance(it, dict) else it for it in below]
    return values


def _check_all_can_run(trials: "dict[str, Trial]") -> None:
    """Each one's settings, and with its env, each that differs by more than a seed or a draw."""
    from marl_ray.algorithms.registry import algorithm_of
    from marl_ray.launch.plan import make_plan

    for name, trial in trials.items():
        try:
            config = Config.parse(trial.settings)
            algorithm_of(config).settings_type.parse(config.algorithm, "algorithm.")
            if trial.leads:
                make_plan(config)
        except InputError as error:
            several = len({str(it.settings.get("algo")) for it in trials.values()}) > 1
            apart = " To give some trials settings of their own, use a list of grids." * several
            raise InputError(f"in the trial {name}, {error}{apart}") from None


def _tell(trial: str, outcome: Values) -> None:
    if outcome["status"] == "failed":
        lines = outcome.get("error", "").splitlines() or [""]
        say(f"{trial}: failed: {' '.join(dict.fromkeys([lines[0], lines[-1]]))}")
        return
    score, steps = outcome.get("evaluation_score"), outcome.get("env_steps")
    shown = greedy(score, outcome.get("evaluation_env_steps"), steps or 0)
    kind = "rating" if "rating" in outcome else outcome.get("evaluation_play", "greedy")
    shown += ", OVER a limit" * (outcome.get("limits_kept") is False)
    say(f"{trial}: {outcome['status']}" + ("" if score is None else f", {steps:,} steps, {kind} {shown}"))
