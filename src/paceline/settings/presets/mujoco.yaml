# MuJoCo. The defaults of SAC and TD3 are already CleanRL's for this family.
sac: {}
td3: {}

ppo: # CleanRL
  steps: 1_000_000
  envs: 1
  rollout_length: 2048
  epochs: 10
  minibatches: 32
  lr: 3e-4
  entropy_weight: 0
  normalize_obs: true
  normalize_reward: true

a2c: # a2c-jax
  steps: 2_000_000
  envs: 4
  rollout_length: 32
  lr: 2e-3
  value_weight: 0.4
  normalize_obs: true
  normalize_reward: true

iq-learn: # Garg et al. (2021), online
  steps: 500_000
  offline_updates: 0

tasks:
  Hopper-v4: &falls
    iq-learn: {value_term: v0}
  Hopper-v5: *falls
  Walker2d-v4: *falls
  Walker2d-v5: *falls
  Ant-v4: &ant
    iq-learn: {temperature: 1e-3}
  Ant-v5: *ant
  Humanoid-v4: &humanoid
    iq-learn: {value_term: v0, temperature: 1}
  Humanoid-v5: *humanoid

memory:
  any: # The same rollout, as sequences for the minibatches to share out.
    ppo: {envs: 32, rollout_length: 64}
