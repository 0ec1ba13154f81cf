"""Whether a task needs memory: whether earlier observations tell of the coming reward what the latest does not."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from marl_ray.data.spec import Spec
from marl_ray.data.status import acts, alive
from marl_ray.launch.survey.playing import Play
from marl_ray.models.layers import Mlp, Output, agent_codes
from marl_ray.optim.optimiser import Optimiser

LAGS, TRACES, DISCOUNT = 4, (0.8, 0.97), 0.6
WIDTH, STEPS, SAMPLE, CHECKS, HELD_OUT = 32, 240, 256, 6, 4  # one episode in HELD_OUT judges the fit
LEAST_GAIN, SURE = 0.1, 2.0  # a share of the variance, and standard errors
MOST_GROUPS, MOST_ROWS, FEWEST_EPISODES = 4, 16_384, 12


class _Rows(NamedTuple):
    """A group's decisions."""

    present: Tensor
    past: Tensor
    age: Tensor
    actions: Tensor
    coming: Tensor  # the rewards of the next few steps
    episode: Tensor


def needs_memory(spec: Spec, play: Play) -> bool:
    if play.episode.max() < FEWEST_EPISODES:
        return False
    groups = range(min(len(spec.groups), MOST_GROUPS))
    return any(_shown_once(spec, play, it) or gain_from_history(spec, play, it) >= LEAST_GAIN for it in groups)


def _shown_once(spec: Spec, play: Play, group: int) -> bool:
    """Whether something differs between episodes only in their first steps, and nothing that is seen later tells it.

    That is a cue, even if random play never gets to where it pays.
    """
    acting = acts(play.status[..., spec.slices[group]])
    seen, episode = play.observations[group], play.episode
    for slot in range(min(acting.shape[-1], 2)):
        first = acting[..., slot] & (play.age == 0)
        late = acting[..., slot] & (play.age >= max(2, np.median(play.age)))
        if first.sum() < FEWEST_EPISODES or late.sum() < 10 * seen.shape[-1]:
            continue
        cues = np.zeros((episode.max() + 1, seen.shape[-1]))
        cues[episode[first]] = seen[first, slot]
        cues = cues[episode[late]][:, (np.ptp(seen[first, slot], axis=0) > 0) & (np.ptp(seen[late, slot], axis=0) == 0)]
        later = np.column_stack([np.ones(late.sum()), _standardised(seen[late, slot], seen[late, slot])])
        if ((cues - later @ np.linalg.lstsq(later, cues, rcond=None)[0]).var(0) > 0.5 * cues.var(0)).any():
            return True
    return False


def gain_from_history(spec: Spec, play: Play, group: int) -> float:
    """The share of the variance of the coming reward that only history explains, or 0 if that may be chance."""
    rows = _rows(spec, play, group)
    if rows is None:
        return 0.0
    held = rows.episode % HELD_OUT == 0
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        without, with_past = (_errors(rows, held, remembers) for remembers in (False, True))
    gains = torch.zeros(int(rows.episode.max()) + 1).index_add(0, rows.episode[held], without - with_past)[::HELD_OUT]
    sure = gains.mean() > SURE * gains.std() / len(gains) ** 0.5
    return float((without - with_past).mean() / rows.coming[held].square().mean()) if sure else 0.0


def _errors(rows: _Rows, held: Tensor, remembers: bool) -> Tensor:
    """The squared errors on held-out rows, at their least, of `coming = v(seen, age) + q(seen) . action`.

    Critics are shown the age, but a policy knows it only by remembering. So only then is q given it.
    """
    seen = torch.cat([rows.present, rows.past, rows.age], -1) if remembers else rows.present
    sizes = ((seen.shape[-1] + rows.age.shape[-1], 1), (seen.shape[-1], rows.actions.shape[-1]))
    v, q = (nn.Sequential(Mlp(inputs, [WIDTH, WIDTH]), Output(WIDTH, outputs, gain=0.01)) for inputs, outputs in sizes)
    optimiser = Optimiser(nn.ModuleList([v, q]), "adam")

    def errors(at: Tensor) -> Tensor:
        x = seen[at]
        predicted = v(torch.cat([x, rows.age[at]], -1))[:, 0] + (q(x) * rows.actions[at]).sum(-1)
        return (predicted - rows.coming[at]).square()

    fitted, found = (~held).nonzero()[:, 0], []
    for step, sample in enumerate(fitted[torch.randint(len(fitted), (STEPS, SAMPLE))], 1):
        optimiser.step(errors(sample).mean(), 0.01 * (1 - step / STEPS))
        if step % (STEPS // CHECKS) == 0:
            with torch.no_grad():
                found.append(errors(held))
    return min(found, key=lambda it: float(it.mean()))


def _rows(spec: Spec, play: Play, group: int) -> _Rows | None:
    """None if the coming reward never varies."""
    where = spec.slices[group]
    status, rewards = play.status[..., where], play.rewards[..., where]
    if not rewards.any():  # they work for their team
        rewards = np.broadcast_to(play.rewards.sum(-1, keepdims=True), rewards.shape)
    coming = np.zeros(status.shape)
    for t in reversed(range(len(status) - 1)):
        coming[t] = alive(status[t]) * (rewards[t + 1] + DISCOUNT * coming[t + 1])
    chosen = acts(status) & (np.arange(len(status)) < len(status) - 2 * LAGS)[:, None, None]
    chosen &= chosen.cumsum().reshape(chosen.shape) <= MOST_ROWS
    if chosen.sum() < SAMPLE:
        return None

    t, env, slot = chosen.nonzero()
    age, coming = play.age[t, env], coming[chosen]
    coming -= (np.bincount(age, coming) / np.bincount(age).clip(1))[age]
    if coming.std() <= 1e-6 * np.abs(rewards).max():
        return None
    seen = _standardised(play.observations[group], play.observations[group][chosen])
    present = np.concatenate([seen[chosen], agent_codes(status.shape[-1]).numpy()[slot]], -1)
    past, clock, actions = _past(seen, status)[chosen], np.stack([age, np.log1p(age)], -1), play.actions[group][chosen]
    change = (seen[chosen] - past[:, : seen.shape[-1]]) * (age > 0)[:, None]  # a speed is tiny beside a position
    past = np.concatenate([past, change], -1)
    arrays = [present, _standardised(past, past), _standardised(clock, clock), actions - actions.mean(0)]
    tensors = [torch.tensor(it, dtype=torch.float32) for it in (*arrays, coming / coming.std())]
    return _Rows(*tensors, torch.tensor(play.episode[t, env]))  # type: ignore[call-arg]


def _past(seen: np.ndarray, status: np.ndarray) -> np.ndarray:
    """Each agent's last few observations, its first, and running means of all, as they stand before each row."""
    kept, found = np.zeros((LAGS + 1 + len(TRACES), *seen.shape[1:]), np.float32), []
    begun, keep = np.zeros((*status.shape[1:], 1), bool), np.reshape(TRACES, (-1, 1, 1, 1))
    for now, doing in zip(seen, status[..., None], strict=True):
        found.append(np.concatenate(kept, -1))
        first, traces = np.where(begun, kept[LAGS], now), keep * kept[LAGS + 1 :] + (1 - keep) * now
        moved = np.concatenate([now[None], kept[: LAGS - 1], first[None], traces], dtype=np.float32)
        kept, begun = np.where(acts(doing), moved, kept) * alive(doing), (begun | acts(doing)) & alive(doing)
    return np.stack(found)


def _standardised(values: np.ndarray, like: np.ndarray) -> np.ndarray:
    return ((values - like.mean(0)) / like.std(0).clip(1e-30)).clip(-5, 5)
