"""The update against a slow transcription of the papers, and the traps that public implementations fell into."""

from copy import deepcopy
from itertools import product

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from marl_ray import load_policy
from marl_ray.data.status import Status
from marl_ray.data.trajectory import VECTOR
from tests.making import clip_by_group, collect, lines, pair, replayed, train
from tests.toys import toy

GAMMA, PENALTY, TAU, LR = 0.9, 0.01, 0.25, 0.01
PLAIN = {"gamma": GAMMA, "scale_rewards": False, "optimiser": "adam", "output_penalty": PENALTY, "actor_delay": 1}
PLAIN |= {"actor_lr": LR, "critic_lr": LR, "target_tau": TAU, "critic_hidden": [8], "target_noise": 0}
SMALL = {"batch": {"envs": 8, "length": 5}, "max_episode_steps": 3}
RIVALS = SMALL | {"env": "simple_adversary", "env_kwargs": {"continuous_actions": True}}


def dense(layer, x, slot):
    copy = slot % len(layer.weight)
    return layer.weight[copy] @ x + layer.bias.view(len(layer.weight), -1)[copy]


def network(body, head, x, slot):
    for layer in body.layers:
        x = dense(layer, x, slot).relu()
    return dense(head, x, slot)


class Slow:
    """One agent, of one env, at one step, at a time."""

    def __init__(self, algorithm, batch):
        self.it, self.batch, self.steps = algorithm, batch, batch.steps
        self.agents = [(g, slot) for g, group in enumerate(algorithm.spec.groups) for slot in range(len(group.agents))]
        self.rows = [(t, b) for t, b in product(range(5), range(8)) if batch.steps.status[t, b] == Status.ACTIVE]

    def seen(self, t, b, agent):
        normaliser = self.it.policy.actors[agent[0]].normaliser
        x = self.steps.groups[agent[0]].observations[VECTOR][t, b, agent[1]]
        return ((x - normaliser.shift) / normaliser.scale).clamp(-10, 10)

    def output(self, policy, t, b, agent):
        actor = policy.actors[agent[0]]
        return network(actor.encoder, actor.head.linear, self.seen(t, b, agent), agent[1])

    def replayed(self, t, b):
        return {(g, slot): self.batch.decisions[g].actions[t, b, slot] for g, slot in self.agents}

    def context(self, t, b, me, actions):
        views = {agent: torch.cat([torch.ones(1), self.seen(t, b, agent)]) for agent in self.agents}
        if not self.it.central:
            return [views[me]]
        state = list(views.values())
        if normaliser := self.it.critic_input.normaliser:  # the env has a state of its own
            state = [torch.ones(len(views)), (self.steps.state[t, b] - normaliser.shift) / normaliser.scale]
        return [
            views[me],
            *state,
            *(actions | {me: actions[me] * self.it.settings.whole_joint_action}).values(),
        ]

    def q(self, critic, t, b, me, actions):
        x = torch.cat([*self.context(t, b, me, actions), actions[me]])
        return network(critic.bodies[me[0]], critic.heads[me[0]], x, me[1])[0]

    def reward(self, t, b, me):
        spec = self.it.spec
        team = next((team for team in spec.teams if spec.groups[me[0]].agents[me[1]] in team), None)
        paid = [self.agents[spec.agents.index(name)] for name in team] if team else [me]
        return sum(self.steps.groups[g].rewards[t + 1, b, slot] for g, slot in paid)

    def y(self, t, b, me):
        reward = self.reward(t, b, me)
        if self.steps.status[t + 1, b] == Status.TERMINATED:
            return reward
        following = {agent: self.output(self.it.target_policy, t + 1, b, agent).tanh() for agent in self.agents}
        return reward + GAMMA * min(self.q(critic, t + 1, b, me, following) for critic in self.it.target_critics)

    def mean_by_group(self, term):
        groups = [[agent for agent in self.agents if agent[0] == g] for g in range(len(self.steps.groups))]
        return sum(torch.stack([term(t, b, me) for t, b in self.rows for me in group]).mean() for group in groups)

    def critic_term(self, t, b, me):
        return sum(
            (self.q(it, t, b, me, self.replayed(t, b)) - self.y(t, b, me).detach()) ** 2 for it in self.it.critics
        )

    def actor_term(self, t, b, me):
        output = self.output(self.it.policy, t, b, me)
        q = self.q(self.it.critics[0], t, b, me, self.replayed(t, b) | {me: output.tanh()})
        return PENALTY * output.square().mean() - q


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("maddpg", RIVALS),
        ("maddpg", RIVALS | {"teams": "none", "model": {"hidden": [8], "share_weights": False}}),
        ("iddpg", RIVALS),
        ("matd3", RIVALS),
        ("maddpg", SMALL | {"env": toy("tasks:Aim"), "env_kwargs": {"length": 2}, "model": {"agent_id": False}}),
    ],
)
@pytest.mark.parametrize("whole", [False, True])
def test_one_update_equals_a_slow_transcription(algo, settings, whole):
    algorithm, sample = replayed(algo=algo, **settings, algorithm=PLAIN | {"whole_joint_action": whole})
    slow, norms = Slow(deepcopy(algorithm), sample.batch), []
    for part, term in [(slow.it.critics, slow.critic_term), (slow.it.policy, slow.actor_term)]:
        slow.mean_by_group(term).backward(inputs=list(part.parameters()))
        norms.append(clip_by_group(part).item())
        torch.optim.Adam(part.parameters(), lr=LR, eps=1e-5).step()
    with torch.no_grad():
        for target, online in [(slow.it.target_policy, slow.it.policy), (slow.it.target_critics, slow.it.critics)]:
            for theirs, ours in zip(target.parameters(), online.parameters(), strict=True):
                theirs.copy_((1 - TAU) * theirs + TAU * ours)
    metrics, _ = algorithm.learn(sample, 0.0)
    assert [metrics["critic_grad_norm"].item(), metrics["actor_grad_norm"].item()] == pytest.approx(norms, rel=1e-3)
    torch.testing.assert_close(dict(algorithm.named_parameters()), dict(slow.it.named_parameters()), atol=5e-4, rtol=0)


def targets(algorithm, sample):
    return algorithm.critic_targets(sample, algorithm.policy.inputs(sample.batch))


def test_target_actors_see_the_next_observation_and_not_this_one():
    algorithm, sample = replayed(algo="maddpg", **RIVALS, algorithm=PLAIN)
    before = targets(algorithm, sample)
    sample.batch.steps.groups[0].observations[VECTOR][1, 5] += 1
    assert (targets(algorithm, sample) != before).any(-1).nonzero().tolist() == [[0, 5]]


def test_matd3_smooths_its_targets_and_delays_its_actors():
    algorithm, sample = replayed(algo="matd3", **RIVALS)
    assert not torch.equal(targets(algorithm, sample), targets(algorithm, sample))
    watched, moved = [algorithm.policy, algorithm.target_critics, algorithm.critics], []
    for _ in range(2):
        before = [next(part.parameters()).clone() for part in watched]
        algorithm.learn(sample, 0.0)
        moved.append([not torch.equal(next(part.parameters()), it) for part, it in zip(watched, before, strict=True)])
    assert moved == [[False, False, True], [True, True, True]]


def test_critics_learn_from_the_one_hot_action_that_the_env_ran():
    algorithm, sample = replayed(algo="maddpg", env=toy("tasks:Echo"))
    shown = {}

    def note(_, args, kwargs):
        shown["judging" if kwargs.get("fixed") else "learning"] = args[-1][0].detach()

    algorithm.critics[0].register_forward_pre_hook(note, with_kwargs=True)
    algorithm.learn(sample, 0.0)
    step = sample.batch.steps.groups[0]
    acted = step.status[:-1] == Status.ACTIVE
    assert torch.equal((shown["learning"] * step.observations[VECTOR][:-1]).sum(-1)[acted], step.rewards[1:][acted])
    assert [it.unique().tolist() for it in shown.values()] == [[0, 1]] * 2  # the actor's Gumbel sample too


def test_a_gumbel_sample_follows_the_softmax_obeys_the_mask_and_has_a_gradient():
    learner, _ = pair(algo="maddpg")
    logits = torch.tensor([1.0, 9.0, 0.0]).repeat(20_000, 1).requires_grad_()
    intent = learner.algorithm.policy.actors[0].head.distribution(logits, torch.tensor([True, False, True]))
    drawn = intent.relaxed(1.0, torch.Generator().manual_seed(0))
    assert drawn.mean(0).tolist() == pytest.approx([0.731, 0, 0.269], abs=0.01)
    assert torch.autograd.grad(drawn[:, 0].sum(), logits)[0].sum(0).sign().tolist() == [1, 0, -1]


@pytest.mark.parametrize(("noise", "correlation"), [("gaussian", 0), ("ou", 0.85)])
def test_noise_has_its_deviation_and_its_memory_and_starts_each_episode_afresh(noise, correlation):
    algorithm = {"noise": noise, "noise_start": 0.2}
    _, worker = pair(
        algo="maddpg",
        env="simple",
        env_kwargs={"continuous_actions": True},
        batch={"envs": 500, "length": 28},
        algorithm=algorithm,
    )
    actions = collect(worker, envs=500).payload.decisions[0].actions.reshape(28, -1)  # untrained actors put out 0
    assert actions[24].std() == pytest.approx(0.2, abs=0.02)
    assert np.corrcoef(actions[23], actions[24])[0, 1] == pytest.approx(correlation, abs=0.06)
    assert np.corrcoef(actions[24], actions[26])[0, 1] == pytest.approx(0, abs=0.06)


def test_evaluation_has_no_noise_and_each_groups_losses_and_histograms_are_logged(tmp_path):
    train(tmp_path, algo="maddpg", **RIVALS, algorithm={"replay_warmup": 1, "sample_size": 32})
    policy, seen = load_policy(tmp_path), {"adversary_0": np.ones(8)}
    greedy, again, explored = (policy.act(seen, explore=it)["adversary_0"] for it in (False, False, True))
    assert greedy.tolist() == again.tolist() != explored.tolist()
    logged = {name for line in lines(tmp_path) for name in line}
    assert logged >= {f"{kind}_loss/{group}" for kind in ("actor", "critic") for group in ("adversary", "agent")}
    histogram = EventAccumulator(str(tmp_path)).Reload().Histograms("histogram/agent_reals")[-1].histogram_value
    assert (len(histogram.bucket), sum(histogram.bucket)) == (10, pytest.approx(1))
