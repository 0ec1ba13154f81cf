note: The workload on which speed is compared with other trainers
algo: mappo
env: simple_spread
batch: {envs: 512, length: 26}  # 12,800 steps: an episode's last observation has a row of its own
model: {hidden: [64, 64]}
algorithm:
  critic_hidden: [64, 64]
  gamma: 0.95
  gae_lambda: 0.8
  entropy: 0.01
  epochs: 2
  minibatches: 4
  optimiser: adam
  actor_lr: 0.003
  critic_lr: 0.003
seconds: 30
