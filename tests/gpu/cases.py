"""One learner of each kind, for the tests that look at devices."""

from marl_ray.learner.learner import Learner
from marl_ray.rollout.worker import Worker
from tests.making import collect, plan
from tests.toys import toy

AT_ONCE = {"replay_warmup": 1, "replay_ratio": 8}
CASES = [
    {"algo": "mappo", "env": toy("tasks:Shifts"), "rnn": "gru", "algorithm": {"target_critic_interval": 2}},
    {"algo": "ippo", "env": toy("tasks:Echo"), "algorithm": {"proximal_decay": 0.9, "optimiser": "rmsprop"}},
    {"algo": "mappo", "env": "mpe2.simple_speaker_listener_v4"},
    {"algo": "ippo", "env": toy("tasks:Aim"), "rnn": "lstm", "model": {"share_weights": False}},
    {"algo": "cw-qmix", "env": toy("tasks:Shifts"), "rnn": "gru", "algorithm": AT_ONCE | {"target_interval": 2}},
    {"algo": "iql", "env": "predator_prey", "model": {"last_action": True}, "algorithm": AT_ONCE | {"n_step": 3}},
    {
        "algo": "vdn",
        "algorithm": AT_ONCE | {"priority_exponent": 0.6, "sample_length": 1, "sample_size": 384, "n_step": 2},
    },
    {"algo": "matd3", "env": toy("spaces:Console"), "algorithm": AT_ONCE | {"actor_delay": 1, "sample_size": 64}},
    {"algo": "maddpg", "env": toy("tasks:Aim"), "rnn": "gru", "algorithm": AT_ONCE},
    {"algo": "mappo", "env": toy("spaces:Spot")},
    {"algo": "pqn", "env": toy("tasks:Shifts"), "algorithm": {"epochs": 1}},
    {"algo": "mat", "env": toy("tasks:Shifts"), "algorithm": {"epochs": 1, "critic": "attention"}},
    {"algo": "masac", "env": toy("spaces:Console"), "algorithm": AT_ONCE | {"actor_delay": 1, "sample_size": 64}},
    {"algo": "happo", "env": toy("sets:Market"), "algorithm": {"epochs": 1}},
    {"algo": "vdn", "env": toy("sets:Network"), "algorithm": AT_ONCE},
    {"algo": "coma", "env": toy("tasks:Shifts")},
    {"algo": "maa2c", "env": toy("tasks:Echo"), "teams": "all", "model": {"communication": "attention"}},
    {"algo": "qplex", "env": toy("tasks:Echo"), "algorithm": AT_ONCE | {"novelty": 0.1, "gamma_start": 0.5}},
    {"algo": "ippo", "env": toy("tasks:Shifts"), "algorithm": {"novelty": 0.1, "retry": 0.1, "anneal_entropy": True}},
    {"algo": "mappo", "env": toy("applied:Vault"), "teacher": toy("applied:Locksmith")},
    {"algo": "vdn", "env": toy("applied:Vault"), "teacher": toy("applied:Locksmith"), "algorithm": AT_ONCE},
    {"algo": "mappo", "env": toy("applied:Speeding"), "constraints": {"fines": 1}},
    {"algo": "mappo", "env": toy("games:Quiz"), "self_play": {"pool_share": 0}, "algorithm": {"magnet_updates": 2}},
    {"algo": "ippo", "env": "pettingzoo.classic.tictactoe_v3", "self_play": {"pool_share": 0}},
    {"algo": "speaker=iql,listener=mappo", "env": "simple_speaker_listener", "algorithm": AT_ONCE},
]


def named(settings):
    return "-".join(settings.get(name, "").rpartition(":")[2] for name in ("algo", "env", "rnn"))


def fed(settings, device):
    """A learner, and some batches from its first weights."""
    made = plan(**settings)
    learner, worker = Learner(made.learner, device, None), Worker(made.worker, (0,))
    worker.load(0, learner.weights())
    return learner, [collect(worker) for _ in range(5)]


def update(learner, part, progress=0.0):
    return learner.update([learner.buffer.stage(part)], progress)
