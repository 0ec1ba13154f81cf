note: An agent holds its goal against an adversary
algo: maddpg
env: simple_push
score: agent  # a sum over opposing sides would mean nothing
steps: 600_000
algorithm: {gamma: 0.95, sample_length: 1, sample_size: 1024, replay_share: 1}
