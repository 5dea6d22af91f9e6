# preset=fast: ours, for the shortest time to a good score on a CPU.
# `tasks` are kinds of action, families and tasks, and the later wins.
bc: &small {hidden: [64, 64], offline_updates: 15_000, lr: 1e-3}
iql: &valuing {<<: *small, target_rate: 0.02}
td3-bc: *valuing
rebrac: {<<: *valuing, actor_alpha: 0.003}
ifql: &flowing {<<: *valuing, flow_steps: 5}
gfp: {<<: *flowing, alpha: 0.01}
fql: {<<: *flowing, alpha: 0.01, normalize_q_loss: true}
iq-learn: {<<: *small, steps: 0, lr: 1e-4}
rlpd: {hidden: [64, 64], steps: 10_000, batch_size: 128, lr: 1e-3, target_rate: 0.02}

tasks:
  continuous:
    iql: {extraction: ddpgbc, alpha: 0.01, offline_updates: 20_000}
    # Offline, the actor has to keep ahead of the critic.
    iq-learn: {offline_updates: 30_000, actor_lr: 2e-3, lr_schedule: cosine, temperature: 3e-3}

  classic:
    ppo:
      steps: 100_000
      envs: 16
      rollout_length: 32
      lr: 2e-3
      entropy_weight: 0
      normalize_obs: true
      normalize_reward: true
    pqn: {steps: 200_000, envs: 16, rollout_length: 32, epochs: 2, minibatches: 4, hidden: [64, 64], lr: 4e-3}
    dqn:
      steps: 100_000
      envs: 8
      hidden: [64, 64]
      batch_size: 64
      buffer_size: 100_000
      warmup_steps: 1_000
      updates_per_step: 0.125
      n_step: 5
      double: true
      lr: 3e-3
      lr_schedule: linear
      exploration_fraction: 0.2
    td3: &twins
      steps: 10_000
      envs: 4
      hidden: [64, 64]
      batch_size: 64
      warmup_steps: 1_000
      updates_per_step: 0.25
      lr: 1e-2
      lr_schedule: linear
      target_rate: 0.1
      discount: 0.98
    sac: {<<: *twins, target_rate: 0.05, temperature: 0.2}
  CartPole-v1:
    ppo: {steps: 40_000}
    dqn: {buffer_size: 10_000, lr: 2e-3, normalize_obs: true}
  Pendulum-v1:
    ppo: {steps: 200_000, envs: 32, rollout_length: 64, epochs: 6, minibatches: 8, lr: 3e-3, discount: 0.95}

  minatar:
    ppo:
      steps: 1_200_000
      rollout_length: 32
      epochs: 2
      minibatches: 4
      shared_network: true
      lr: 1e-2
      entropy_weight: 0.1 # With less, Breakout settles near 8.
      gae_lambda: 0.9
      normalize_reward: true
    pqn:
      steps: 1_200_000
      envs: 64
      rollout_length: 16
      epochs: 1
      minibatches: 4
      encoder: flatten
      hidden: [64, 64]
      lr: 6e-3
      q_lambda: 0.85
      epsilon_end: 0.1

  mujoco:
    ppo: {steps: 200_000, envs: 8, rollout_length: 64, epochs: 5, minibatches: 4, lr: 2e-3, gae_lambda: 0.9}
    sac:
      steps: 40_000
      envs: 4
      hidden: [64, 64]
      batch_size: 128
      warmup_steps: 2_000
      updates_per_step: 0.5
      lr: 3e-3
      target_rate: 0.02
      temperature: 0.2
      discount: 0.98
      normalize_obs: true
  HalfCheetah-v5:
    ppo: {steps: 150_000, lr: 3e-3, discount: 0.97}
