"""Play on seeds that training never sees. Episode k has one seed, whoever plays it and beside however many others."""

import math
from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from marl_ray.data.episodes import Episodes, join_episodes
from marl_ray.data.seeds import Stream, draw_seed, draw_seeds, seed_globals
from marl_ray.data.spec import Spec
from marl_ray.data.trajectory import Choice, GroupStep, leaves, map_arrays, rows
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.random_play import RandomPolicy
from marl_ray.envs.stepper import Stepper
from marl_ray.models.actor import Actor
from marl_ray.models.policy import Policy
from marl_ray.rollout.controllers import Controllers
from marl_ray.rollout.mapping import Acting, Player
from marl_ray.rollout.runner import Runner
from marl_ray.support.errors import InputError

MAX_EPISODE_STEPS = 100_000
FEWEST_EVALUATED = 2  # episodes, which give an interval
Seated = Sequence[tuple[Player, np.ndarray]]  # each with the seats [agents] that it takes
Playing = Generator[None, None, Episodes]  # it yields after every row, so that the caller can pause or watch


class EndlessEpisodeError(InputError):
    pass


class Played(NamedTuple):
    """How far an evaluation has come."""

    episodes: int
    steps: int


def most_copies(recipe: EnvRecipe, spec: Spec, players: Sequence[Player] = (), rated: bool = False) -> int:
    """A user's code plays one episode after another, as in a plain loop, since it may keep state anywhere.

    A `rated` match in turns has many cheap games. Elsewhere more copies would change what a seed has always sampled.
    """
    if recipe.heavy or recipe.isolated or any(player.needs_order(spec) for player in players):
        return 1
    return 1024 if spec.batched else 64 if spec.native or (rated and spec.takes_turns) else 8


class Evaluation:
    """A fixed set of episodes, which any number of policies can play in turn.

    They are played in waves, one in each copy of the env. Taking the first to finish would favour short ones.
    """

    def __init__(
        self, recipe: EnvRecipe, spec: Spec, episodes: int, seed: int, stream: Stream, copies: int | None = None
    ) -> None:
        self._recipe, self._spec, self._episodes, self._seed = recipe, spec, episodes, seed
        self._stream, self._limit = stream, recipe.max_episode_steps or MAX_EPISODE_STEPS
        waves = math.ceil(episodes / (copies or most_copies(recipe, spec)))
        self._open(math.ceil(episodes / waves))
        self.played = Played(0, 0)  # the steps are those of all plays

    def play(
        self,
        policy: Acting,
        explore: bool = False,
        players: Seated = (),
        match: Sequence[int] = (),
        steps: float = math.inf,
        episodes: range | None = None,
    ) -> Playing:
        """Each of `players` takes its seats from `policy`. It plays those of `episodes`, by default all, that fit
        into about `steps`.

        With numbers for `match`, the episodes are other ones, and a side draws the same lots whoever plays it. So
        two players who swap sides in one match have each other's luck, and play alike until their policies differ.
        """
        episodes = range(self._episodes) if episodes is None else episodes
        seeds = draw_seeds(self._seed, self._stream, *match, count=episodes.stop + self.runner.stepper.count)
        sampling = draw_seed(seeds[episodes.start], Stream.PLAYER)
        generator = policy.make_generator(sampling) if explore else None
        waves, starts, done, before = list[Episodes](), list[np.ndarray](), episodes.start, self.played.steps
        self.played = Played(done, before)
        while size := self._next_wave(waves, episodes.stop - done, steps - (self.played.steps - before), done):
            seated = players
            if match:
                seated = [(_with_lots(player, seeds[done], seats), seats) for player, seats in players]
                rest = ~np.any([seats for _, seats in players], 0)
                generator = _with_lots(Player(policy, generator), seeds[done], rest).generator
            mapping = self.runner.seat(policy, generator)
            for player, seats in seated:
                mapping.seat(player, slice(size), seats)
            starts.append(self._start(seeds[done : done + self.runner.stepper.count])[:size])
            waves.append((yield from self._wave(policy, size)))
            done += size
        if _copies_mirror_each_other(starts, [wave.returns for wave in waves]):
            # The env ignores its seed, and all its copies were made with the same one. So one must play them all.
            self.close()
            self._open(1)
            return (yield from self.play(policy, explore, players, match, steps / 2, episodes))
        return join_episodes(self._spec, waves)

    def play_alone(self, player: Player, episodes: range | None = None) -> Playing:
        """With `player` in every seat."""
        everyone = np.ones(len(self._spec.agents), bool)
        return self.play(RandomPolicy(self._spec, self._seed), players=[(player, everyone)], episodes=episodes)

    def close(self) -> None:
        self.runner.close()

    def _open(self, copies: int) -> None:
        seed_globals(self._seed)
        self.runner = Runner(Stepper(self._recipe, copies), self._spec)

    def _next_wave(self, waves: Sequence[Episodes], left: int, steps: float, done: int) -> int:
        """How many episodes it has. Until one has been measured, each may be as long as the env allows."""
        most, lengths = min(left, self.runner.stepper.count), [it for wave in waves for it in wave.lengths.tolist()]
        if steps == math.inf or (self._spec.native and not waves):
            return most
        if self._spec.native:  # all its copies step until the last has ended
            return most * bool(steps >= self.runner.stepper.count * max(lengths) or done < FEWEST_EVALUATED)
        length = np.mean(lengths) if lengths else self._spec.horizon or math.inf
        return min(most, max(int(steps / length), FEWEST_EVALUATED - done, 0 if waves else 1))

    def _start(self, seeds: Sequence[int]) -> np.ndarray:
        """Returns a fingerprint of each copy's first observations."""
        seed_globals(seeds[0])
        self.runner.reset(seeds)
        shown = leaves(tuple(group.observations for group in self.runner.row.groups))
        return np.stack([it.reshape(len(seeds), -1).sum(1, dtype=float) for it in shown], 1)

    def _wave(self, policy: Acting, size: int) -> Playing:
        """One episode in each of the first `size` copies."""
        runner, spec, finished = self.runner, self._spec, dict[int, Episodes]()
        stepper, mapping = runner.stepper, runner.mapping
        playing, actors = np.arange(stepper.count) < size, policy.actors if isinstance(policy, Policy) else ()
        unshared = [mapping.own[0, where].all() for where in spec.slices]
        stepper.env.rest(~playing)
        yield None
        while playing.any():
            choices = runner.act()
            for actor, step, choice, whole in zip(actors, runner.row.groups, choices, unshared, strict=False):
                if whole:
                    self._measure(actor, step, choice)
            steps = stepper.count if spec.native else int(playing.sum())
            runner.step(choices)
            ended = stepper.scored & playing
            if stepper.scored.any():
                found, copies = stepper.take_episodes(), np.flatnonzero(stepper.scored)
                finished |= {int(it): rows(found, slice(at, at + 1)) for at, it in enumerate(copies) if ended[it]}
                playing &= ~ended
                stepper.env.rest(~playing)
                mapping.clear(copies[ended[copies]])
            self.played = Played(self.played.episodes + int(ended.sum()), self.played.steps + steps)
            if stepper.ages[playing].max(initial=0) > self._limit:
                raise EndlessEpisodeError(
                    f"an evaluation episode had not ended after {self._limit:,} steps. Give --max-episode-steps."
                )
            yield None
        return join_episodes(spec, [finished[copy] for copy in range(size)])

    @torch.inference_mode()
    def _measure(self, actor: Actor, step: GroupStep, choice: Choice) -> None:
        if actor.custom:
            labels, status = map_arrays(lambda array: torch.from_numpy(array[None]), (step.labels, step.status))
            for name, (values, counts) in actor.custom.judge("metrics", choice.predictions, labels, status).items():
                self.runner.stepper.tally(f"model/{name}", torch.where(counts, values, torch.nan)[0].numpy())


def _with_lots(player: Player, seed: int, seats: np.ndarray) -> Player:
    """If it samples, it does so from a stream that belongs to its seats."""
    if player.generator is None or isinstance(player.policy, Controllers):
        return player
    generator = player.policy.make_generator(draw_seed(seed, Stream.PLAYER, int(seats.argmax())))
    return replace(player, generator=generator, in_step=True)


def _copies_mirror_each_other(starts: Sequence[np.ndarray], returns: Sequence[np.ndarray]) -> bool:
    """Whether episodes differ, and yet the first wave's all start alike, or every wave's all score alike.

    The first copy is left out, because it has been reset once more than the others.
    """

    def alike(wave: np.ndarray) -> bool:
        return bool((wave[1:] == wave[-1]).all())

    def varies(waves: Sequence[np.ndarray]) -> bool:
        return any((wave[1:] != waves[0][-1]).any() for wave in waves)

    starts, returns = ([wave for wave in it if len(wave) > 3] for it in (starts, returns))
    return (varies(starts) and alike(starts[0])) or (varies(returns) and all(map(alike, returns)))
