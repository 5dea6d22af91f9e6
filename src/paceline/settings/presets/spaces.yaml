# preset=spaces: ours, for an env in its own units that no other preset is tuned for.
# `tasks` are kinds of actions and observations, then two conditions in spaces_preset.py. The later wins.
all:
  normalize_obs: true
  normalizer: scale-free

ppo: {envs: 8, rollout_length: 64, epochs: 10, minibatches: 8, lr: 2e-3}
a2c: {rollout_length: 16, gae_lambda: 0.9, normalize_advantages: true, entropy_weight: 0.01, lr: 2e-3}
pqn: {envs: 16, rollout_length: 32, minibatches: 4, hidden: [128, 128], lr: 1e-3, epsilon_end: 0.05}
dqn:
  <<: &q_learning
    buffer_size: 100_000
    batch_size: 64
    warmup_steps: 1_000
    updates_per_step: 0.25
    target_every: 100
    lr: 1e-3
    lr_schedule: linear
  double: true
  exploration_fraction: 0.2
soft-q: *q_learning
sac: &twin_critics {warmup_steps: 1_000, actor_lr: 1e-3, critic_lr: 1e-3, target_rate: 0.01}
td3: {<<: *twin_critics, target_rate: 0.02, exploration_noise: 0.2}

tasks:
  continuous actions:
    # Long episodes of one length run in step, so a short rollout of many envs would see only one phase of the task.
    # The entropy bonus stays: without it the deviation collapses, and long runs get worse again.
    ppo: {bounds_weight: 1, envs: 2, rollout_length: 512, minibatches: 16, lr: 1e-3}
    a2c: {bounds_weight: 1, entropy_weight: 0.02, rollout_length: 8, lr: 3e-3}

  grid observations:
    ppo: {lr: 1e-3}

  pixel observations: # Close to the Atari presets.
    ppo: {envs: 8, rollout_length: 128, epochs: 4, minibatches: 4, shared_network: true, lr: 2.5e-4}
    a2c: {shared_network: true, lr: 7e-4}
    pqn: {lr: 2.5e-4}
    dqn: &small_batches {batch_size: 32, lr: 2.5e-4}
    soft-q: *small_batches
    sac: &small_buffer {buffer_size: 100_000, actor_lr: 3e-4, critic_lr: 3e-4}
    td3: *small_buffer

  normalized rewards: # Values are then about 1, and the temperatures are sized for that.
    all: {normalize_reward: true}
    sac: {temperature: 0.01}
    soft-q: {temperature: 0.002}

  built-in algorithms: # A user's own targets may be written for one step.
    dqn: &three_steps {n_step: 3}
    soft-q: *three_steps
    sac: *three_steps
    td3: *three_steps

memory:
  any: # Sequences for the minibatches to share out, in fewer passes.
    ppo: {envs: 8, rollout_length: 128, epochs: 4, minibatches: 4, lr: 1e-3}
