note: One agent goes to one landmark
algo: maddpg
env: simple
steps: 300_000
algorithm: {gamma: 0.95, sample_length: 1, sample_size: 1024, replay_share: 1}
