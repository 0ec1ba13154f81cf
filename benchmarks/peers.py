"""Runs one peer at the matched settings, in the peers' own venv: python peers.py NAME SECONDS FILE

For BenchMARL, DEVICE ENVS SCENARIO may follow. `suite-mappo SECONDS FILE SCENARIO SEED` runs it with its own settings.

It appends a JSON line to FILE after each of the peer's iterations. It imports nothing of this package.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

BATCH, EPOCHS, MINIBATCHES, WIDTHS, LR, GAMMA, LAMBDA, ENTROPY = 12_800, 2, 4, [64, 64], 0.003, 0.95, 0.8, 0.01
OFF_POLICY_BATCH, REPLAY_RATIO, SAMPLE_ROWS = 3200, 2, {"qmix": 1600, "maddpg": 1024, "masac": 1024}


def rllib(kind, report):
    import ray
    from mpe2 import simple_spread_v4
    from ray.rllib.algorithms.appo import APPOConfig
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
    from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
    from ray.tune.registry import register_env

    cores = os.cpu_count()
    ray.init("local", num_cpus=cores + 1, include_dashboard=False)  # so that every core can have a runner
    register_env("spread", lambda _: ParallelPettingZooEnv(simple_spread_v4.parallel_env()))
    model = DefaultModelConfig(fcnet_hiddens=WIDTHS, fcnet_activation="relu", vf_share_layers=False)
    config = (PPOConfig() if kind == "ppo" else APPOConfig()).environment("spread").rl_module(model_config=model)
    config.multi_agent(policies={"all"}, policy_mapping_fn=lambda *_, **__: "all")
    config.env_runners(num_env_runners=cores, num_envs_per_env_runner=16)
    config.training(train_batch_size_per_learner=BATCH, lr=LR, gamma=GAMMA, lambda_=LAMBDA, entropy_coeff=ENTROPY)
    if kind == "ppo":  # a minibatch counts each of the 3 agents' rows
        config.training(num_epochs=EPOCHS, minibatch_size=3 * BATCH // MINIBATCHES, clip_param=0.2, vf_clip_param=1e6)
    else:
        config.reporting(min_time_s_per_iteration=5)
    algorithm = config.build_algo()
    try:
        while True:
            result = algorithm.train().get("env_runners", {})
            if "num_env_steps_sampled_lifetime" in result:  # APPO's first iterations may have no samples yet
                report(result["num_env_steps_sampled_lifetime"], result.get("episode_return_mean"))
    finally:
        algorithm.stop()
        ray.shutdown()


def benchmarl(kind, report, device="cpu", envs=BATCH // 25, scenario="simple_spread"):
    from benchmarl.algorithms import algorithm_config_registry
    from benchmarl.environments import VmasTask
    from benchmarl.experiment import Experiment, ExperimentConfig
    from benchmarl.experiment.callback import Callback
    from benchmarl.models import MlpConfig
    from torch import nn

    class Reporter(Callback):
        steps = 0

        def __reduce__(self):  # BenchMARL pickles its callbacks
            return Callback, ()

        def on_batch_collected(self, batch):
            self.score = batch["next", "agents", "reward"].sum((1, 2, 3)).mean().item()
            self.steps += batch.numel()

        def on_train_end(self, training_td, group):
            report(self.steps, self.score)

    batch = 25 * int(envs)
    config, algorithm = ExperimentConfig.get_from_yaml(), algorithm_config_registry[kind].get_from_yaml()
    settings = {
        **dict.fromkeys(["sampling_device", "train_device", "buffer_device"], device),
        "lr": LR,
        "gamma": GAMMA,
        "prefer_continuous_actions": False,
        "max_n_frames": batch * 10**5,
        "evaluation": False,
        "loggers": [],
        "create_json": False,
        "save_folder": tempfile.mkdtemp(),
        "evaluation_interval": batch,
        "on_policy_collected_frames_per_batch": batch,
        "on_policy_n_envs_per_worker": int(envs),
        "on_policy_n_minibatch_iters": EPOCHS,
        "on_policy_minibatch_size": batch // MINIBATCHES,
        "off_policy_collected_frames_per_batch": OFF_POLICY_BATCH,
        "off_policy_n_envs_per_worker": OFF_POLICY_BATCH // 25,
        "off_policy_train_batch_size": SAMPLE_ROWS.get(kind, 1),
        "off_policy_n_optimizer_steps": round(REPLAY_RATIO * OFF_POLICY_BATCH / SAMPLE_ROWS.get(kind, 1)),
        "off_policy_memory_size": 500_000,
    }
    for name, value in settings.items():
        setattr(config, name, value)
    if kind == "mappo":
        algorithm.entropy_coef, algorithm.lmbda = ENTROPY, LAMBDA
    task = VmasTask[scenario.upper()].get_from_yaml()
    if scenario == "simple_spread":
        task.config["max_steps"] = 25
    model = MlpConfig(num_cells=WIDTHS, layer_class=nn.Linear, activation_class=nn.ReLU)
    Experiment(task, algorithm, model, 0, config, model, [Reporter()]).run()


def benchmarl_as_shipped(kind, seconds, file, scenario, seed):
    """Train with its defaults, on one thread. Writes the mean agent's return in 300 greedy episodes, and its cost."""
    import torch
    from benchmarl.algorithms import algorithm_config_registry
    from benchmarl.environments import VmasTask
    from benchmarl.experiment import Experiment, ExperimentConfig
    from benchmarl.experiment.callback import Callback
    from benchmarl.models import MlpConfig

    class Timer(Callback):
        def __reduce__(self):
            return Callback, ()

        def on_setup(self):
            self.began = time.process_time()

        def on_train_end(self, training_td, group):
            if (spent := time.process_time() - self.began) >= seconds:
                self.result = {"seconds": round(spent, 1), "env_steps": self.experiment.total_frames}
                self.experiment._evaluation_loop()
                Path(file).write_text(json.dumps(self.result))
                sys.exit(0)

        def on_evaluation_end(self, rollouts):
            returns = []
            for rollout in rollouts:  # each goes on past its episode's end
                length = int(rollout["next", "done"].flatten().int().argmax()) + 1
                returns.append(rollout["next", "agents", "reward"][:length].sum(0).mean().item())
            self.result["score"] = sum(returns) / len(returns)

    torch.set_num_threads(1)
    config, model = ExperimentConfig.get_from_yaml(), MlpConfig.get_from_yaml()
    config.on_policy_n_envs_per_worker = 60  # in place of 10: the same batch, collected sooner
    config.max_n_frames = config.evaluation_interval = 6000 * 10**5
    config.evaluation_episodes, config.render, config.evaluation = 300, False, False
    config.loggers, config.create_json, config.save_folder = [], False, tempfile.mkdtemp()
    algorithm, task = algorithm_config_registry[kind].get_from_yaml(), VmasTask[scenario.upper()].get_from_yaml()
    Experiment(task, algorithm, model, int(seed), config, model, [Timer()]).run()


def main():
    name, seconds, file, *more = sys.argv[1:]
    library, _, kind = name.partition("-")
    if library == "suite":
        benchmarl_as_shipped(kind, float(seconds), file, *more)
        return
    times = []

    def report(steps, score):
        times.append(time.time())
        with open(file, "a") as stream:  # noqa: PTH123
            stream.write(
                json.dumps({"time": times[-1], "env_steps": int(steps), "score": score and float(score)}) + "\n"
            )
        if times[-1] - times[0] >= float(seconds) and len(times) > 3:
            sys.exit(0)

    {"rllib": rllib, "benchmarl": benchmarl}[library](kind, report, *more)


if __name__ == "__main__":
    main()
