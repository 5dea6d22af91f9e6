# Craftax and Craftax-Classic. The budget is meant for an accelerator.
all:
  eval_episodes: 64
  eval_envs: 64

a2c: &many
  steps: 1_000_000_000
  envs: 1024
  eval_greedy: false # Published scores are those of the policy as it is trained.

pqn: # its authors'
  steps: 1_000_000_000
  envs: 1024
  rollout_length: 1
  epochs: 1
  minibatches: 1
  lr: 1e-4
  max_grad_norm: 1
  q_lambda: 0
  epsilon_start: 0.1
  epsilon_end: 0.005
  exploration_fraction: 0.2
  hidden: [1024, 1024, 1024, 1024]
  normalize_obs: true

ppo: # Craftax's own baselines
  <<: *many
  rollout_length: 64
  minibatches: 8
  lr: 2e-4
  gae_lambda: 0.8
  max_grad_norm: 1
  hidden: [512, 512, 512]

tasks: # A rollout of pictures takes five times the room.
  Craftax-Pixels-v1: &pixels
    ppo: &fewer {envs: 128}
    a2c: *fewer
    pqn: *fewer
  Craftax-Classic-Pixels-v1: *pixels

memory:
  any:
    pqn: # its authors' PQN-RNN
      rollout_length: 128
      epochs: 4
      minibatches: 4
      lr: 3e-4
      max_grad_norm: 0.5
      q_lambda: 0.5
      epsilon_start: 1
      exploration_fraction: 0.1
      hidden: []
  gru: &cell
    ppo: {memory.width: 512, hidden: [512, 512]} # Craftax's own PPO-RNN
    pqn: {memory.width: 512}
  lstm: *cell
  agalite: &transformer # Pramanik et al. (2024)
    ppo: {rollout_length: 128, lr: 4e-4, hidden: [128]}
  gtrxl: *transformer
