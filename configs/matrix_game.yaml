note: The non-monotonic matrix game under uniform exploration. Compare --algo qmix
algo: ow-qmix
env: matrix_game
steps: 30_000
algorithm:
  epsilon_final: 1
  replay_share: 1
