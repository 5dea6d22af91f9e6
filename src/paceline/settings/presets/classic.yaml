# Classic control. With discrete actions, the defaults of PPO, A2C and the DQN family are already those for this family.
pqn: # its authors'
  reward_scale: 0.1

soft-q: # Garg et al. (2021), bar lr and target_every: theirs are for imitation, and stall near 250 on CartPole
  lr: 1e-3
  target_every: 100
  steps: 200_000
  hidden: [64, 64]
  activation: elu

sac: # RL Baselines3 Zoo
  lr: 1e-3
  steps: 50_000
  warmup_steps: 100

td3: # RL Baselines3 Zoo
  lr: 1e-3
  steps: 50_000
  discount: 0.98
  hidden: [400, 300]
  buffer_size: 200_000
  warmup_steps: 10_000

tasks:
  discrete actions: {ppo: {}, a2c: {}, dqn: {}}
  CartPole-v1:
    soft-q: {steps: 100_000}
  Acrobot-v1:
    clipped-al-dqn: {value_floor: -100}
    iq-learn: {temperature: 0.01, offline_updates: 200_000}
  MountainCar-v0:
    clipped-al-dqn: {value_floor: -100}
  Pendulum-v1:
    sac: {steps: 20_000}
    td3: {steps: 20_000}

memory: # Ours: small cores.
  any:
    all:
      hidden: [64]
      memory.width: 64
    # Unscaled, the value loss drowns the policy's in the core that they share.
    ppo: {steps: 300_000, envs: 32, rollout_length: 32, lr: 1e-3, normalize_reward: true}
  gtrxl: &transformer
    all:
      memory.layers: 2
      memory.heads: 2
      memory.head_size: 32
      memory.mlp_width: 64
      memory.expansion: 4
      memory.window: 32
  agalite: *transformer
