ppo: # PureJaxRL
  steps: 10_000_000
  envs: 64
  minibatches: 8
  lr: 5e-3
  activation: relu
  encoder: flatten

a2c: # Ours. With those for classic control, some seeds stop exploring and score 0.
  steps: 10_000_000
  envs: 32
  rollout_length: 16
  lr: 1e-3
  gae_lambda: 0.95
  entropy_weight: 0.01
  activation: relu
  encoder: flatten

pqn: # its authors'
  steps: 10_000_000
  envs: 128
  hidden: [128]
  rollout_length: 32
  epochs: 2
  minibatches: 32
  lr: 5e-4
  q_lambda: 0.65
  epsilon_end: 0.05
  exploration_fraction: 0.1

dqn: # MinAtar's own baseline
  steps: 5_000_000
  hidden: [128]
  optimizer: centered-rmsprop
  optimizer_eps: 1e-4
  rmsprop_decay: 0.95
  loss: huber
  buffer_size: 100_000
  batch_size: 32
  warmup_steps: 5_000
  updates_per_step: 1
  target_every: 1_000
  epsilon_end: 0.1
  exploration_fraction: 0.02

soft-q: {} # Its defaults.
