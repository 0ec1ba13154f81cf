note: Three marines against three, by QMIX. Needs marl-ray[smax]
algo: qmix
env: smax:3m
steps: 600_000
model: {hidden: [64, 64]}
batch: {envs: 64, length: 16}
algorithm: {gamma: 0.99, replay_ratio: 4, replay_size: 100_000}
