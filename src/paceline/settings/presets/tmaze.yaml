all:
  eval_episodes: 100
  eval_envs: 100

ppo: # Ours, for corridors of up to about 30.
  steps: 300_000
  envs: 32
  rollout_length: 64
  epochs: 2
  lr: 1e-3

a2c: # Pramanik et al. (2024), for corridors of 120 to 200.
  steps: 5_000_000
  rollout_length: 256
  optimizer: adam
  lr_schedule: constant
  gae_lambda: 0.95
  lr: 5e-4
  entropy_weight: 0.01

memory:
  any:
    ppo: {memory.width: 64, hidden: [64]}
  gru:
    a2c: {memory.width: 680}
  lstm:
    a2c: {memory.width: 600, lr: 1e-4, entropy_weight: 1e-3}
  gtrxl:
    ppo: &small {memory.layers: 2, memory.heads: 2, memory.head_size: 32, memory.mlp_width: 64, memory.window: 32}
  agalite:
    all: {memory.expansion: 4}
    ppo: *small
    a2c: {lr: 1e-4, entropy_weight: 1e-3}
