note: An agent holds its goal against an adversary
algo: maddpg
env: simple_push
score: agent  # a sum over opposing sides would mean nothing
steps: 600_000
algorithm: {gamma: 0.95}
