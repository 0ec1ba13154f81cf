note: Two agents tell each other where to go
algo: maddpg
env: simple_reference
env_kwargs: {continuous_actions: true}
steps: 1_000_000
algorithm: {gamma: 0.95, sample_length: 1, sample_size: 1024, replay_share: 1}
