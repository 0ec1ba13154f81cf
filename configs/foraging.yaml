note: Level-based foraging, where both agents must load together. Needs marl-ray[gym]
algo: mappo
env: gym:lbforaging:Foraging-8x8-2p-2f-coop-v3
steps: 1_000_000
