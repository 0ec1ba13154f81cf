note: Three agents lift a package on a beam. Needs marl-ray[vmas]
algo: mappo
env: vmas:balance
steps: 600_000
