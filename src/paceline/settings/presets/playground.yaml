# MuJoCo Playground. The budget is meant for an accelerator.
ppo: # PureJaxRL's for Brax
  steps: 50_000_000
  envs: 2048
  rollout_length: 10
  minibatches: 32
  lr: 3e-4
  lr_schedule: constant
  entropy_weight: 0
  hidden: [256, 256]
  normalize_obs: true
  normalize_reward: true

memory:
  any: # The same rollout, as longer sequences.
    ppo: {envs: 512, rollout_length: 40}
