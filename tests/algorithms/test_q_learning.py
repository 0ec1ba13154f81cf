"""The update against a slow transcription of the papers, and the traps that public implementations fell into."""

from copy import deepcopy
from functools import cache
from itertools import product

import pytest
import torch
from torch.nn.functional import elu, relu

from marl_ray.data.status import Status
from marl_ray.data.trajectory import VECTOR, map_arrays
from tests.making import clip_by_group, replayed
from tests.toys import toy

ACTIVE, WAITING, TRUNCATED, TERMINATED, ABSENT = Status
GAMMA, ALPHA = 0.9, 0.25
PLAIN = {"gamma": GAMMA, "td_lambda": 0, "scale_rewards": False}
SHIFTS = {"env": toy("tasks:Shifts"), "max_episode_steps": 8, "model": {"hidden": [8], "agent_id": False}}


def dense(layer, x):
    return layer.weight[0] @ x + layer.bias


def mlp(network, x):
    for layer in network.layers:
        x = relu(dense(layer, x))
    return x


def slow_mix(mixer, utilities, state):
    match type(mixer).__name__:
        case "Additive":
            return sum(utilities)
        case "Unrestricted":
            return dense(mixer.head, mlp(mixer.body, torch.cat([torch.stack(utilities), state])))[0]
        case "SeparateMonotonic":
            w1, w2, b2 = (dense(last, mlp(first, state)) for first, last in (mixer.w1, mixer.w2, mixer.b2))
            b1 = dense(mixer.b1, state)
        case _:
            hidden = mlp(mixer.hyper, state)
            outputs = dense(mixer.head, hidden / hidden.square().mean().sqrt())
            w1, b1, w2, b2 = outputs.split([32 * len(utilities), 32, 32, 1])
    return elu(torch.stack(utilities) @ w1.view(-1, 32).abs() + b1) @ w2.abs() + b2[0]


def slow_loss(algorithm, batch, algo, lam=0.0, n=None):
    """One joint action, of one env, at a time."""
    steps = batch.steps
    agents = [(g, slot) for g, group in enumerate(algorithm.spec.groups) for slot in range(len(group.agents))]
    rows, envs = steps.status.shape

    def there(t, b, agent):
        return steps.groups[agent[0]].status[t, b, agent[1]] <= TRUNCATED

    def seen(t, b, agent):
        normaliser = algorithm.policy.actors[agent[0]].normaliser
        x = (steps.groups[agent[0]].observations[VECTOR][t, b, agent[1]] - normaliser.shift) / normaliser.scale
        return x.clamp(-10, 10)

    @cache
    def utility(net, t, b, agent):
        actor = net.agents.actors[agent[0]]
        return dense(actor.head.linear, mlp(actor.encoder, seen(t, b, agent)))

    def greedy(t, b):
        legal = [steps.groups[g].masks[t, b, slot].nonzero().flatten().tolist() for g, slot in agents]
        online = [utility(algorithm.q_tot, t, b, agent).tolist() for agent in agents]
        return [max(choices, key=q.__getitem__) for choices, q in zip(legal, online, strict=True)]

    def value(net, t, b, joint, who):
        chosen = [utility(net, t, b, it)[u] * there(t, b, it) for it, u in zip(agents, joint, strict=True)]
        if algo == "iql":
            return chosen[who]
        views = [torch.cat([torch.ones(1), seen(t, b, it)]) * there(t, b, it) for it in agents]
        return slow_mix(net.mixers[0], chosen, torch.cat(views))

    def status(t, b, who):
        return steps.groups[agents[who][0]].status[t, b, agents[who][1]] if algo == "iql" else steps.status[t, b]

    def target(t, b, who, left):
        rewards = [steps.groups[g].rewards[t + 1, b, slot] for g, slot in agents]
        reward = rewards[who] if algo == "iql" else sum(rewards)
        if status(t + 1, b, who) == TERMINATED:
            return reward
        bootstrap = value(algorithm.q_target, t + 1, b, greedy(t + 1, b), who)
        if status(t + 1, b, who) == TRUNCATED or t + 2 == rows or left == 1 or (left is None and not lam):
            return reward + GAMMA * bootstrap
        later = target(t + 1, b, who, left and left - 1)
        return reward + GAMMA * (later if left else (1 - lam) * bootstrap + lam * later)

    terms = []
    for t, b, who in product(range(rows - 1), range(envs), range(len(agents) if algo == "iql" else 1)):
        if status(t, b, who) != ACTIVE:
            continue
        taken = [int(batch.decisions[g].actions[t, b, slot]) for g, slot in agents]
        y, q_tot, w = target(t, b, who, n).detach(), value(algorithm.q_tot, t, b, taken, who), 1
        if algo == "ow-qmix":
            w = 1 if q_tot < y else ALPHA
        if algo == "cw-qmix":
            same = all(u == best for it, u, best in zip(agents, taken, greedy(t, b), strict=True) if there(t, b, it))
            w = 1 if same or y > value(algorithm.q_target, t, b, greedy(t, b), who) else ALPHA
        star = 0 if algorithm.q_star is None else (value(algorithm.q_star, t, b, taken, who) - y) ** 2
        terms.append(w * (q_tot - y) ** 2 + star)
    return sum(terms) / len(terms)


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("iql", {}),
        ("iql", {"n_step": 3}),
        ("vdn", {"td_lambda": 0.6}),
        ("qmix", {}),
        ("qmix", {"n_step": 3}),
        ("qmix", {"shared_hypernetwork": False}),
        ("ow-qmix", {"alpha": ALPHA}),
        ("ow-qmix", {"alpha": ALPHA, "q_star": False}),
        ("cw-qmix", {"alpha": ALPHA}),
        ("cw-qmix", {"alpha": ALPHA, "td_lambda": 0.6}),
    ],
)
def test_one_update_equals_a_slow_transcription(algo, settings):
    learning = {"optimiser": "adam", "lr": 0.01, "target_tau": 0.25, "max_grad_norm": 1}
    algorithm, sample = replayed(algo=algo, **SHIFTS, algorithm=PLAIN | learning | settings)
    slow = deepcopy(algorithm)
    loss = slow_loss(slow, sample.batch, algo, settings.get("td_lambda", 0), settings.get("n_step"))
    learned = [parameter for parameter in slow.parameters() if parameter.requires_grad]
    loss.backward()
    norm = clip_by_group(torch.nn.ModuleDict({"tot": slow.q_tot, "star": slow.q_star or torch.nn.Module()}))
    torch.optim.Adam(learned, lr=0.01, eps=1e-5).step()
    with torch.no_grad():
        for target, online in zip(slow.q_target.parameters(), (slow.q_star or slow.q_tot).parameters(), strict=True):
            target.copy_(0.75 * target + 0.25 * online)

    metrics, _ = algorithm.learn(sample, 0.0)
    assert (metrics["loss"].item(), metrics["grad_norm"].item()) == pytest.approx((loss.item(), norm.item()), rel=1e-4)
    assert (ALPHA < metrics["mean_weight"] < 1) == ("alpha" in settings)
    torch.testing.assert_close(list(algorithm.parameters()), list(slow.parameters()), atol=2e-4, rtol=0)


def fix_values(joint_value, values):
    """Every agent's utilities become `values`, whatever it sees."""
    for actor in joint_value.agents.actors:
        actor.head.linear.forward = lambda x: torch.as_tensor(values).float().expand(*x.shape[:-1], -1)


@pytest.mark.parametrize("algo", ["ow-qmix", "cw-qmix"])
def test_weighted_qmix_takes_its_targets_from_an_unrestricted_q_star_with_agents_of_its_own(algo):
    algorithm, sample = replayed(algo=algo, algorithm=PLAIN)
    assert not {*algorithm.q_star.parameters()} & {*algorithm.q_tot.parameters()}
    before = algorithm.loss(sample)[1]["mean_target"]
    algorithm.q_target.mixers[0].head.bias += 1
    assert algorithm.loss(sample)[1]["mean_target"] > before + 0.5
    utilities, state = torch.randn(200, 2, requires_grad=True), torch.randn(200, 8)
    slopes = [
        torch.autograd.grad(net.mixers[0](utilities, torch.ones(200, 2), state).sum(), utilities)[0].min()
        for net in (algorithm.q_star, algorithm.q_tot)
    ]
    assert slopes[0] < 0 <= slopes[1]


def test_the_online_network_picks_and_the_target_network_scores():
    algorithm, sample = replayed(algo="vdn", env=toy("faulty:Endless"), algorithm=PLAIN)
    fix_values(algorithm.q_tot, [0, 5, 1])
    fix_values(algorithm.q_target, [100, 10, 1000])
    assert algorithm.loss(sample)[1]["mean_target"] == pytest.approx(2 + GAMMA * 2 * 10)


def test_cw_compares_the_action_taken_with_the_greedy_one_of_the_same_row():
    algorithm, sample = replayed(algo="cw-qmix", env=toy("faulty:Endless"), algorithm=PLAIN | {"alpha": 0})
    group, did = sample.batch.steps.groups[0], sample.batch.decisions[0]
    group.rewards[:] = -1e4  # so that no target beats the greedy value
    actor = algorithm.policy.actors[0]
    actor.encoder.forward = actor.head.linear.forward = lambda x: x[..., :3]  # greedy is the number that it sees
    greedy = group.observations[VECTOR].argmax(-1)
    did.actions[:] = greedy[:-1]
    assert algorithm.loss(sample)[1]["mean_weight"] == 1
    did.actions[:] = greedy[1:]
    assert algorithm.loss(sample)[1]["mean_weight"] < 0.9


def test_no_mask_value_reaches_a_mixer_and_no_target_comes_from_an_illegal_action():
    algorithm, sample = replayed(algo="qmix", algorithm=PLAIN)
    for net in (algorithm.q_tot, algorithm.q_target):
        fix_values(net, [7, 2, 3])
    group = sample.batch.steps.groups[0]
    group.masks[..., 0] = False
    group.masks[group.status == TERMINATED] = False  # as some envs report the dead
    given = []
    algorithm.q_target.mixers[0].register_forward_pre_hook(lambda _, inputs: given.append(inputs[0]))
    algorithm.loss(sample)
    assert given[0][group.status == ACTIVE].unique().tolist() == [3]
    assert given[0].abs().max() <= 7


@pytest.mark.parametrize("algo", ["qmix", "ow-qmix"])
def test_the_target_rnn_sees_the_first_observation(algo):
    algorithm, sample = replayed(algo=algo, rnn="gru", algorithm=PLAIN)
    fix_values(algorithm.q_tot, [0, 1, 0])
    before = algorithm.loss(sample)[1]["mean_target"]
    sample.batch.steps.groups[0].observations[VECTOR][0] += 1
    assert algorithm.loss(sample)[1]["mean_target"] != before


def test_rows_without_a_step_do_not_count_in_the_mean():
    algorithm, sample = replayed(algo="qmix", max_episode_steps=5, algorithm=PLAIN)
    cut = sample.batch._replace(steps=map_arrays(lambda array: array[:6], sample.batch.steps))
    alone = algorithm.loss(sample._replace(batch=cut, length=5))[0]
    sample.batch.steps.status[6:], sample.batch.steps.groups[0].status[6:] = TERMINATED, ABSENT
    assert algorithm.loss(sample)[0].item() == pytest.approx(alone.item(), rel=1e-5)


def test_a_recurrent_update_is_one_fused_pass_where_no_episode_ends():
    algorithm, sample = replayed(algo="qmix", env=toy("faulty:Endless"), rnn="lstm")
    rows = []
    algorithm.policy.actors[0].core.cells[0].register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0])))
    algorithm.loss(sample)
    assert rows == [13]


def test_importance_weights_scale_each_sequences_share_of_the_loss():
    algorithm, sample = replayed(algo="qmix")
    shares = [algorithm.loss(sample._replace(weights=weights))[0].item() for weights in torch.eye(8)]
    assert len(set(shares)) == 8
    assert sum(shares) == pytest.approx(algorithm.loss(sample)[0].item(), rel=1e-5)


def test_each_team_with_a_mixer_learns_from_its_own_reward_and_its_own_agents():
    settings = PLAIN | {"mixer_per_team": True, "gamma": 0}
    algorithm, sample = replayed(algo="vdn", env="mpe2.simple_tag_v4", algorithm=settings)
    fix_values(algorithm.q_tot, [1] * 5)
    predators, prey = sample.batch.steps.groups
    predators.rewards[:], prey.rewards[:] = 10, -10
    assert algorithm.loss(sample)[0].item() == pytest.approx(((3 - 30) ** 2 + (1 + 10) ** 2) / 2)


def test_a_hard_target_is_copied_every_so_many_gradient_steps():
    algorithm, sample = replayed(algo="qmix", algorithm={"target_interval": 2})
    same = []
    for _ in range(4):
        algorithm.learn(sample, 0.0)
        same.append(all(map(torch.allclose, algorithm.q_tot.parameters(), algorithm.q_target.parameters())))
    assert same == [False, True, False, True]


def test_epsilon_follows_the_steps_of_all_workers_and_travels_with_the_weights():
    algorithm, sample = replayed(algo="iql", algorithm={"epsilon_steps": 1000, "epsilon_final": 0.2})
    logged = [algorithm.observe(sample.batch, steps, 0.0)["epsilon"].item() for steps in (0, 500, 1000, 9000)]
    assert logged == pytest.approx([1, 0.6, 0.2, 0.2])
    assert algorithm.policy.state_dict()["groups.0.head.epsilon"] == pytest.approx(0.2)
