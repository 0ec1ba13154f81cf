note: Three marines against three. Needs marl-ray[smax]
algo: mappo
env: smax:3m
steps: 1_000_000
