"""Plays `evaluate`'s episodes, and shows them to a file, a window or a person who takes part."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from marl_ray.analysis import video
from marl_ray.analysis.seating import Cast
from marl_ray.config.schema import Config
from marl_ray.data.episodes import Episodes
from marl_ray.data.seeds import Stream
from marl_ray.data.spec import Spec
from marl_ray.envs.from_config import env_recipe
from marl_ray.envs.scales import repeated_reward, repeated_reward_note
from marl_ray.rollout.evaluation import Evaluation, most_copies
from marl_ray.rollout.mapping import Player
from marl_ray.support.errors import InputError
from marl_ray.support.turns import to_the_end
from marl_ray.support.user_code import blaming


class Shown(NamedTuple):
    casts: list[Episodes]
    baselines: dict[str, Episodes]
    notes: list[str]  # what else the user should hear


def play_and_show(
    config: Config,
    spec: Spec,
    casts: Sequence[Cast],
    baselines: Mapping[str, Player],
    count: int,
    explore: bool,
    file: str | None,
    window: bool,
) -> Shown:
    """Every cast and baseline plays the same `count` episodes."""
    watching, person = bool(file or window), casts[0].person
    with ExitStack() as stack:
        with blaming(f"could not make the env {config.env}"):
            recipe, players = replace(env_recipe(config), pictures=watching), dict(casts[0].players)
            copies = 1 if watching or person else most_copies(recipe, spec, [*baselines.values(), *players])
            evaluation = Evaluation(recipe, spec, count, config.seed, Stream.EVALUATION, copies)
            stack.callback(evaluation.close)
        viewers = [stack.enter_context(video.recorder(Path(file).expanduser()))] if file else []
        viewers += [stack.enter_context(video.window(config.env))] if window else []
        if person:
            person.env = evaluation.runner.stepper.env

        def watch() -> None:
            if person and evaluation.runner.stepper.ended[0]:
                person.see_end(evaluation.runner.row)
            if viewers:
                with blaming(f"could not draw {config.env}"):
                    picture = evaluation.runner.stepper.env.render(0)
                if picture is None:
                    raise InputError(f"{config.env} draws no picture: its render() must return an RGB array.")
                for view in viewers:
                    view(picture)

        played = [to_the_end(evaluation.play(it.policy, explore, it.players), watch) for it in casts]
        env = evaluation.runner.stepper.env
        repeated = config.score == "sum" and repeated_reward(played[0]) and not env.divides_reward
        alone = {name: to_the_end(evaluation.play_alone(player)) for name, player in baselines.items()}
        return Shown(played, alone, [*env.notices, *([repeated_reward_note(spec)] if repeated else [])])
