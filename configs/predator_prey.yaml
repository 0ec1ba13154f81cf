note: Predator-prey with punishment, which needs Weighted QMIX. Compare --algo qmix
algo: ow-qmix
env: predator_prey
steps: 300_000
model: {hidden: [64, 64]}
batch:
  envs: 16
  length: 25
algorithm:  # the paper's optimiser, and its one gradient step for each episode's 200 steps
  gamma: 0.99
  optimiser: rmsprop
  lr: 0.0005
  sample_size: 32
  replay_ratio: 4
  replay_share: 1
  epsilon_steps: 50_000  # with more learning before exploration ends, methods without weights solve it too
evaluation:
  episodes: 32
