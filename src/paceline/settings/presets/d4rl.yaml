# D4RL's files, by their names. The tasks' rows are from the authors of GFP and FQL.
all:
  offline_updates: 500_000
  eval_every: 100_000
  eval_episodes: 100

tasks:
  halfcheetah: &locomotion
    all: {offline_updates: 1_000_000}
    iql: {hidden: [256, 256], expectile: 0.7, alpha: 3, normalize_reward: true} # its authors'
  hopper: *locomotion
  walker2d: *locomotion
  antmaze:
    all: {reward_shift: -1}
    gfp: {q_agg: min}
  antmaze-umaze:
    gfp: {alpha: 0.1, eta_temperature: 0.001}
    fql: {alpha: 10}
  antmaze-medium:
    gfp: {alpha: 0.03, eta_temperature: 0.001}
    fql: {alpha: 10}
  antmaze-large:
    gfp: {alpha: 0.03, eta_temperature: 1e-5}
    fql: {alpha: 3}
  pen-human:
    gfp: {alpha: 3, eta_temperature: 1e-4}
    fql: {alpha: 10000, q_agg: min}
  pen-cloned:
    gfp: {alpha: 3, eta_temperature: 1e-5}
    fql: {alpha: 10000, q_agg: min}
  pen-expert:
    gfp: {alpha: 1, eta_temperature: 0.001}
    fql: {alpha: 3000, q_agg: min}
  door-human:
    gfp: {alpha: 10, eta_temperature: 0.01}
    fql: {alpha: 30000, q_agg: min}
  door-cloned:
    gfp: {alpha: 10, eta_temperature: 0.01}
    fql: {alpha: 30000, q_agg: min}
  door-expert:
    gfp: {alpha: 10, eta_temperature: 0.01}
    fql: {alpha: 30000, q_agg: min}
  hammer-human:
    gfp: {alpha: 10, eta_temperature: 1e-5}
    fql: {alpha: 30000, q_agg: min}
  hammer-cloned:
    gfp: {alpha: 10, eta_temperature: 1e-5}
    fql: {alpha: 10000, q_agg: min}
  hammer-expert:
    gfp: {alpha: 10, eta_temperature: 0.01}
    fql: {alpha: 30000, q_agg: min}
  relocate-human:
    gfp: {alpha: 10, eta_temperature: 1e-4}
    fql: {alpha: 10000, q_agg: min}
  relocate-cloned:
    gfp: {alpha: 10, eta_temperature: 1e-4}
    fql: {alpha: 30000, q_agg: min}
  relocate-expert:
    gfp: {alpha: 10, eta_temperature: 1e-4}
    fql: {alpha: 30000, q_agg: min}
  # For runs that go on online, from FQL's authors.
  pen-cloned online:
    fql: {alpha: 1000}
  door-cloned online:
    fql: {alpha: 1000}
  hammer-cloned online:
    fql: {alpha: 1000}
  relocate-cloned online:
    fql: {alpha: 10000}
