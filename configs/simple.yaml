note: One agent goes to one landmark
algo: maddpg
env: simple
steps: 300_000
algorithm: {gamma: 0.95}
