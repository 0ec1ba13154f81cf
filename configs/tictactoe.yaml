note: Tic-tac-toe, with a policy for each seat
algo: mappo
env: pettingzoo.classic.tictactoe_v3
groups:  # one each, so that a seat can be judged with --play
  first: [player_1]
  second: [player_2]
score: first
seconds: 120
model: {grid_channels: 0}  # on so small a board, more games a second count for more
algorithm:
  entropy: 0.1  # or self-play settles on one drawn game, and never meets the rest
