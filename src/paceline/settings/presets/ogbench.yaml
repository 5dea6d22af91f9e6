# OGBench. A dataset's row, from GFP's authors, wins over its env's, from FQL's.
all:
  eval_every: 200_000
  log_every: 20_000
  eval_episodes: 100
  eval_envs: 10

tasks:
  visual:
    all:
      offline_updates: 500_000
      frame_stack: 3
      crop_chance: 0.5
      encoder: impala-small
      buffer_size: 200_000
      score_fractions: [0.6, 0.8, 1]
  antmaze-large:
    fql: {alpha: 10, q_agg: min}
    rebrac: {actor_alpha: 0.003, critic_alpha: 0.01, q_agg: min}
    iql: {alpha: 10, hidden: [512, 512, 512, 512]}
  antmaze-giant:
    all: {discount: 0.995}
    fql: {alpha: 10, q_agg: min}
    rebrac: {actor_alpha: 0.003, critic_alpha: 0.01, q_agg: min}
    iql: {alpha: 10, hidden: [512, 512, 512, 512]}
  humanoidmaze-medium:
    all: {discount: 0.995}
    fql: {alpha: 30}
    rebrac: {actor_alpha: 0.01, critic_alpha: 0.01, q_agg: min}
    iql: {alpha: 10, hidden: [512, 512, 512, 512]}
  humanoidmaze-large:
    all: {discount: 0.995}
    fql: {alpha: 30}
    rebrac: {actor_alpha: 0.01, critic_alpha: 0.01, q_agg: min}
    iql: {alpha: 10, hidden: [512, 512, 512, 512]}
  antsoccer-arena:
    all: {discount: 0.995}
    fql: {alpha: 10}
    rebrac: {actor_alpha: 0.01, critic_alpha: 0.01, q_agg: min}
    iql: {alpha: 1, hidden: [512, 512, 512, 512]}
    ifql: {candidates: 64}
  cube-single:
    fql: {alpha: 300}
    rebrac: {actor_alpha: 1, critic_alpha: 0, q_agg: min}
    iql: {alpha: 1}
  cube-double:
    fql: {alpha: 300}
    rebrac: {actor_alpha: 0.1, critic_alpha: 0, q_agg: min}
    iql: {alpha: 0.3}
  scene:
    fql: {alpha: 300}
    rebrac: {actor_alpha: 0.1, critic_alpha: 0.01, q_agg: min}
    iql: {alpha: 10}
  puzzle-3x3:
    fql: {alpha: 1000}
    rebrac: {actor_alpha: 0.3, critic_alpha: 0.01, q_agg: min}
    iql: {alpha: 10}
  puzzle-4x4:
    fql: {alpha: 1000}
    rebrac: {actor_alpha: 0.3, critic_alpha: 0.01, q_agg: min}
    iql: {alpha: 3}
  antmaze-giant-navigate:
    gfp: {alpha: 0.1, eta_temperature: 0.1, guidance_agg: min, batch_size: 1024, discount: 0.995, q_agg: min}
    fql: {alpha: 30, batch_size: 1024, discount: 0.995, q_agg: min}
    rebrac: {actor_alpha: 0.01, critic_alpha: 0.01, batch_size: 1024, discount: 0.995, q_agg: min}
  antmaze-large-explore:
    gfp: {alpha: 0.01, eta_temperature: 1e-6, guidance_agg: min, batch_size: 1024, discount: 0.995, q_agg: min}
    fql: {alpha: 1, batch_size: 1024, discount: 0.995, q_agg: min}
    rebrac: {actor_alpha: 0.001, critic_alpha: 0.1, batch_size: 1024, discount: 0.995, q_agg: min}
    iql: {alpha: 1, batch_size: 1024, discount: 0.995, hidden: [256, 256, 256, 256]}
  antmaze-large-navigate:
    gfp: {alpha: 0.3, eta_temperature: 1e-4, guidance_agg: min, discount: 0.995, q_agg: min}
    fql: {alpha: 30, discount: 0.995, q_agg: min}
    rebrac: {actor_alpha: 0.01, critic_alpha: 0.01, discount: 0.995, q_agg: min}
  antmaze-large-stitch:
    gfp: {alpha: 0.3, eta_temperature: 1e-6, guidance_agg: min, discount: 0.995, q_agg: min}
    fql: {alpha: 3, discount: 0.99, q_agg: min}
    rebrac: {actor_alpha: 0.01, critic_alpha: 0.01, discount: 0.995, q_agg: min}
    iql: {alpha: 10, discount: 0.99, hidden: [256, 256, 256, 256]}
  antsoccer-arena-navigate:
    gfp: {alpha: 0.1, eta_temperature: 0.01, guidance_agg: min, discount: 0.995}
    rebrac: {actor_alpha: 0.01, critic_alpha: 0, discount: 0.995, q_agg: mean}
  antsoccer-arena-stitch:
    gfp: {alpha: 0.1, eta_temperature: 0.01, guidance_agg: min, discount: 0.995}
    fql: {alpha: 10, discount: 0.995}
    rebrac: {actor_alpha: 0.01, critic_alpha: 0.001, discount: 0.995, q_agg: mean}
    iql: {alpha: 1, discount: 0.995, hidden: [256, 256, 256, 256]}
  cube-double-noisy:
    gfp: {alpha: 0.1, eta_temperature: 1e-4, target_agg: mean, target_use_next: false}
    fql: {alpha: 10}
    rebrac: {actor_alpha: 0.01, critic_alpha: 0.01, q_agg: mean}
    iql: {alpha: 0.3}
  cube-double-play:
    gfp: {alpha: 1, eta_temperature: 0.01, target_agg: mean, target_use_next: false}
    rebrac: {actor_alpha: 0.3, critic_alpha: 0.1, q_agg: mean}
  cube-single-noisy:
    gfp: {alpha: 10, eta_temperature: 0.001, target_agg: mean, target_use_next: false}
    fql: {alpha: 30}
    rebrac: {actor_alpha: 0.1, critic_alpha: 0.1, q_agg: mean}
    iql: {alpha: 3}
  cube-single-play:
    gfp: {alpha: 10, eta_temperature: 0.1, target_agg: mean, target_use_next: false}
  cube-triple-noisy:
    gfp: {alpha: 0.1, eta_temperature: 1e-5, target_agg: mean, target_use_next: false, batch_size: 1024}
    fql: {alpha: 10, batch_size: 1024}
    rebrac: {actor_alpha: 0.01, critic_alpha: 0, batch_size: 1024, q_agg: mean}
    iql: {alpha: 3, batch_size: 1024}
  cube-triple-play:
    gfp: {alpha: 1, eta_temperature: 1e-5, target_agg: mean, target_use_next: false, batch_size: 1024}
    fql: {alpha: 300, batch_size: 1024}
    rebrac: {actor_alpha: 0.1, critic_alpha: 0.001, batch_size: 1024, q_agg: mean}
    iql: {alpha: 1, batch_size: 1024}
  humanoidmaze-large-navigate:
    gfp: {alpha: 0.3, eta_temperature: 1e-4, guidance_agg: min, batch_size: 1024, discount: 0.999, flow_steps: 30}
    fql: {alpha: 100, discount: 0.999, flow_steps: 30}
    rebrac: {actor_alpha: 0.01, critic_alpha: 0, discount: 0.999, q_agg: mean}
  humanoidmaze-medium-navigate:
    gfp:
      alpha: 0.3
      eta_temperature: 0.001
      guidance_agg: min
      target_agg: mean
      target_use_next: false
      discount: 0.995
    rebrac: {actor_alpha: 0.01, critic_alpha: 0.01, discount: 0.995, q_agg: mean}
  humanoidmaze-medium-stitch:
    gfp:
      alpha: 0.3
      eta_temperature: 0.001
      guidance_agg: min
      target_agg: mean
      target_use_next: false
      discount: 0.999
    fql: {alpha: 100, discount: 0.999}
    rebrac: {actor_alpha: 0.01, critic_alpha: 0.01, discount: 0.999, q_agg: mean}
    iql: {alpha: 10, discount: 0.999, hidden: [256, 256, 256, 256]}
  puzzle-3x3-play:
    gfp: {alpha: 3, eta_temperature: 0.001}
  puzzle-4x4-noisy:
    gfp: {alpha: 3, eta_temperature: 0.001}
    fql: {alpha: 300}
    rebrac: {actor_alpha: 0.03, critic_alpha: 0.01, q_agg: mean}
    iql: {alpha: 1}
  puzzle-4x4-play:
    gfp: {alpha: 3, eta_temperature: 1e-5}
    rebrac: {actor_alpha: 0.1, critic_alpha: 0, q_agg: mean}
  scene-noisy:
    gfp: {alpha: 1, eta_temperature: 1e-4}
    fql: {alpha: 30}
    rebrac: {actor_alpha: 0.03, critic_alpha: 0, q_agg: mean}
    iql: {alpha: 10}
  scene-play:
    gfp: {alpha: 10, eta_temperature: 0.001}
    rebrac: {actor_alpha: 0.1, critic_alpha: 0.001, q_agg: mean}
  visual-cube-single-play:
    gfp: {alpha: 10, eta_temperature: 0.1, target_agg: mean, target_use_next: false}
    fql: {alpha: 300}
    rebrac: {actor_alpha: 1, critic_alpha: 0, q_agg: min}
    iql: {alpha: 1, hidden: [512, 512, 512, 512]}
  visual-cube-double-play:
    gfp: {alpha: 0.3, eta_temperature: 0.01, target_agg: mean, target_use_next: false}
    fql: {alpha: 100}
    rebrac: {actor_alpha: 0.1, critic_alpha: 0, q_agg: min}
    iql: {alpha: 0.3, hidden: [512, 512, 512, 512]}
  visual-scene-play:
    gfp: {alpha: 10, eta_temperature: 0.001}
    fql: {alpha: 100}
    rebrac: {actor_alpha: 0.1, critic_alpha: 0.01, q_agg: min}
    iql: {alpha: 10, hidden: [512, 512, 512, 512]}
  visual-puzzle-3x3-play:
    gfp: {alpha: 3, eta_temperature: 0.01}
    fql: {alpha: 300}
    rebrac: {actor_alpha: 0.3, critic_alpha: 0.01, q_agg: min}
    iql: {alpha: 10, hidden: [512, 512, 512, 512]}
  visual-puzzle-4x4-play:
    gfp: {alpha: 1, eta_temperature: 1e-4}
    fql: {alpha: 300}
    rebrac: {actor_alpha: 0.3, critic_alpha: 0.01, q_agg: min}
    iql: {alpha: 3, hidden: [512, 512, 512, 512]}
  # For runs that go on online, from FQL's authors.
  humanoidmaze-medium online:
    fql: {alpha: 100}
  antsoccer-arena online:
    fql: {alpha: 30}
