note: Tag with forests, food and a leader that speaks
algo: mappo
env: simple_world_comm
score: agent  # a sum over opposing sides would mean nothing
steps: 1_000_000
algorithm: {gamma: 0.9}
