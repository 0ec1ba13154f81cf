"""HAPPO and MAT against slow transcriptions of their papers."""

from copy import deepcopy
from itertools import product

import pytest
import torch

from marl_ray import InputError
from marl_ray.data.status import Status
from marl_ray.data.trajectory import rows
from marl_ray.models.attention import attend
from tests.algorithms.test_ppo import fresh, update
from tests.making import plan, shake, train
from tests.toys import toy

LR, SHIFTS = 0.05, {"env": toy("tasks:Shifts"), "max_episode_steps": 8}
PLAIN = {"optimiser": "adam", "epochs": 2, "minibatches": 1, "entropy": 0, "actor_lr": LR, "actor_max_grad_norm": 1e6}


def test_happos_update_equals_a_slow_transcription():
    algorithm, batch = fresh(algo="happo", **SHIFTS, algorithm=PLAIN)
    algorithm.policy.observe(batch.steps)
    shake(algorithm.policy, 0.1)  # so that pi_before is not the policy that acted
    slow = deepcopy(algorithm)
    groups, factor = slow.prepare(batch)[0], torch.ones(12, 8)
    assert [len(it.agents) for it in slow.spec.groups] == [1, 1, 1]

    for index in torch.randperm(3, generator=torch.Generator().manual_seed(0)).tolist():
        actor, given = slow.policy.actors[index], groups[index]
        acted = [at for at in product(range(12), range(8)) if given.step.status[at] == Status.ACTIVE]

        def chance(at, actor=actor, given=given):
            weights = actor.head.linear(actor.encoder(given.inputs.vector[at]))[0].exp() * given.step.masks[at][0]
            return weights[given.actions[at][0]] / weights.sum()

        before = {at: chance(at).detach() for at in acted}
        optimiser = torch.optim.Adam(actor.parameters(), lr=LR, eps=1e-5)
        for _ in range(2):
            terms = []
            for at in acted:
                ratio, advantage = (
                    chance(at) / given.acting_log_probs[at][0].exp(),
                    factor[at] * given.advantages[at][0],
                )
                terms.append(-min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage))
            optimiser.zero_grad()
            torch.stack(terms).mean().backward()
            optimiser.step()
        for at in acted:
            factor[at] *= chance(at).detach() / before[at]

    update(algorithm, batch)
    assert factor.std() > 0.1
    torch.testing.assert_close(
        dict(algorithm.policy.named_parameters()), dict(slow.policy.named_parameters()), atol=1e-3, rtol=0
    )


def test_happo_gives_each_agent_weights_unless_groups_are_named_and_resumes_with_them(tmp_path):
    assert [it.name for it in plan(algo="happo").spec.groups] == ["agent_0", "agent_1"]
    assert [it.name for it in plan(algo="happo", groups={"both": ["agent_0", "agent_1"]}).spec.groups] == ["both"]
    settings = {"algo": "happo", "resume": True, "model": {"hidden": [16], "frozen": ["agent_1"]}}
    train(tmp_path, **settings)
    assert train(tmp_path, steps=800, **settings)["env_steps"] >= 800


@torch.no_grad()
def test_mats_probabilities_equal_a_slow_transcription_in_learning_and_in_acting():
    algorithm, batch = fresh(algo="mat", **SHIFTS)
    policy, places = algorithm.policy, list(algorithm.spec.places.values())
    policy.observe(batch.steps)
    shake(policy)
    inputs, steps = rows(tuple(policy.inputs(batch)), slice(-1)), rows(batch.steps.groups, slice(-1))
    memories = [it.memory[0] for it in batch.decisions]
    actors, at = policy.actors, lambda parts, t, b, agent: parts[agent[0]][t, b, agent[1]][None]

    def look(query, shown):
        keys, values = torch.cat([torch.zeros(0, 2 * query.shape[-1]), *shown]).chunk(2, -1)
        return attend(query, keys, values, torch.ones(1, len(shown), dtype=torch.bool))

    def slow(t, b, actions):
        status = {it: at([step.status for step in steps], t, b, it) for it in places}
        own = {it: actors[it[0]].encoder(at([x.vector for x in inputs], t, b, it)) for it in places}
        said = {it: actors[it[0]].voice.speak(own[it]) for it in places if status[it] != Status.ABSENT}
        tokens = []
        for agent in said:  # one that has just ended chooses too, as it does when the policy is deployed
            actor, action = actors[agent[0]], at(actions, t, b, agent)
            x = actor.voice(own[agent], look(said[agent][:, :32], [said[it][:, 32:] for it in said if it != agent]))
            y = x + actor.decoder.follow(torch.cat([x, look(actor.decoder.ask(x), tokens)], -1)).relu()
            legal = at([step.masks for step in steps], t, b, agent)
            yield agent, actor.head.linear(y).masked_fill(~legal, -torch.inf).log_softmax(-1)[0, action[0]]
            tokens.append(actor.decoder.shown(x, actor.encode(action)))

    stored = [it.actions for it in batch.decisions]
    learned = [
        run.distribution.log_prob(it)
        for run, it in zip(policy.run(inputs, steps, memories, stored), stored, strict=True)
    ]
    generator, compared = torch.Generator().manual_seed(0), 0
    decided = [policy.decide(rows(steps, slice(t, t + 1)), memories, generator, sample=True) for t in range(12)]
    drawn, logged = ([torch.stack([row[g][field] for row in decided]) for g in range(2)] for field in (0, 1))
    for t, b, (actions, found) in product(range(12), range(3), [(stored, learned), (drawn, logged)]):
        for agent, expected in slow(t, b, actions):
            assert at(found, t, b, agent).item() == pytest.approx(expected.item(), abs=1e-3, rel=1e-4)
            compared += 1
    assert compared > 100


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"algo": "happo", "env": "simple_tag"}, "one team with a common reward"),
        ({"algo": "happo", "env_kwargs": {"agents": 33}}, "up to 32 fixed agents"),
        ({"algo": "happo", "max_agents": 2}, "fresh ids"),
        ({"algo": "mat", "env_kwargs": {"agents": 65}}, "limit of 64"),
        ({"algo": "mat", "env": "simple"}, "no agent has a team-mate"),
        ({"algo": "mat", "model": {"share_weights": False}}, "one transformer"),
        ({"algo": "mat", "model": {"communication": "none"}}, "cannot be none"),
        ({"algo": "mat", "self_play": {}}, "cannot learn by self-play"),
    ],
)
def test_what_they_cannot_do_is_refused_at_start(settings, said):
    with pytest.raises(InputError, match=said):
        plan(**settings)
