note: A wider MAPPO that trains for three minutes
algo: mappo
env: simple_spread
seconds: 180
batch: {envs: 512}
model: {hidden: [128, 128]}
algorithm: {critic_hidden: [128, 128], gamma: 0.95, gae_lambda: 0.8, entropy: 0.01, muon_lr_scale: 4}
