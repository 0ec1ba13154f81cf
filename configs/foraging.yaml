note: Level-based foraging, where both agents must load together. Needs marl-ray[gym]
algo: mappo
env: gym:lbforaging:Foraging-8x8-2p-2f-coop-v3
teams: all
steps: 1_500_000  # sampled play scores 0.9 far sooner, but greedy play still gets stuck then
