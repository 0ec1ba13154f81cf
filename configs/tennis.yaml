note: Two rackets keep a rally going. Also try --algo iddpg
algo: maddpg
env: tennis
score: max
target_return: 0.5
seconds: 300
model: {hidden: [64, 64]}
algorithm:
  noise_start: 0.3
  critic_hidden: [128, 128]
