all:
  steps: 10_000_000
  frame_stack: 4
  reward_clip: 1
  hidden: [] # The encoder ends in the usual dense layer of 512.
  eval_greedy: false # As in CleanRL and the Zoo. A greedy policy may never press FIRE.

ppo: # CleanRL
  envs: 8
  clip: 0.1
  shared_network: true

a2c: # RL Baselines3 Zoo
  envs: 16
  entropy_weight: 0.01
  value_weight: 0.25
  shared_network: true

pqn: # its authors'
  eval_epsilon: 0.01 # Ours, and DQN's final ε: at 0.001, FIRE may take thousands of steps.
  envs: 128
  rollout_length: 32
  epochs: 2
  minibatches: 32
  lr: 2.5e-4
  lr_schedule: constant
  q_lambda: 0.65
  epsilon_end: 0.001
  terminal_on_life_loss: true
  exploration_fraction: 0.1

dqn: # CleanRL
  lr: 1e-4
  buffer_size: 1_000_000
  batch_size: 32
  warmup_steps: 80_000
  updates_per_step: 0.25
  target_every: 250
  epsilon_end: 0.01
  exploration_fraction: 0.1

soft-q: # ours
  eval_epsilon: 0.01 # At a low temperature, sampling is nearly greedy.

iq-learn: # Garg et al. (2021), online
  eval_epsilon: 0.01 # Ours, as for soft-q.
  steps: 1_000_000
  offline_updates: 0
  value_term: value_expert
  regularize: expert
  batch_size: 64
  buffer_size: 100_000
  warmup_steps: 5_000
