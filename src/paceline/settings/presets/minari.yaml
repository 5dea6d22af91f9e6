# Minari's datasets, by their IDs. The tasks' rows are from the authors of GFP.
tasks:
  D4RL:
    all: {eval_every: 200_000, eval_episodes: 100}
  mujoco:
    all: {eval_every: 200_000, eval_episodes: 100, batch_size: 1024}
  D4RL/pen/human:
    gfp: {alpha: 3, eta_temperature: 1e-6}
    fql: {alpha: 10000}
    rebrac: {actor_alpha: 0.03, critic_alpha: 0.001}
  D4RL/pen/cloned:
    gfp: {alpha: 1, eta_temperature: 1e-4}
    fql: {alpha: 3000}
    rebrac: {actor_alpha: 0.01, critic_alpha: 0.001}
  D4RL/pen/expert:
    gfp: {alpha: 0.3, eta_temperature: 1e-6}
    fql: {alpha: 1000}
    rebrac: {actor_alpha: 0.03, critic_alpha: 0}
  D4RL/door/human:
    gfp: {alpha: 0.01, eta_temperature: 0.01}
    fql: {alpha: 30000}
    rebrac: {actor_alpha: 0.03, critic_alpha: 0}
  D4RL/door/cloned:
    gfp: {alpha: 0.03, eta_temperature: 1e-6}
    fql: {alpha: 30000}
    rebrac: {actor_alpha: 0.01, critic_alpha: 0}
  D4RL/door/expert:
    gfp: {alpha: 3, eta_temperature: 0.001}
    fql: {alpha: 30000}
    rebrac: {actor_alpha: 0.01, critic_alpha: 0}
  D4RL/hammer/human:
    gfp: {alpha: 1, eta_temperature: 0.01}
    fql: {alpha: 30000}
    rebrac: {actor_alpha: 0.1, critic_alpha: 0.01}
  D4RL/hammer/cloned:
    gfp: {alpha: 3, eta_temperature: 1e-5}
    fql: {alpha: 30000}
    rebrac: {actor_alpha: 0.1, critic_alpha: 0.01}
  D4RL/hammer/expert:
    gfp: {alpha: 1, eta_temperature: 1e-5}
    fql: {alpha: 10000}
    rebrac: {actor_alpha: 0.1, critic_alpha: 0.1}
  D4RL/relocate/human:
    gfp: {alpha: 3, eta_temperature: 1e-5}
    fql: {alpha: 3000}
    rebrac: {actor_alpha: 0.1, critic_alpha: 0.01}
  D4RL/relocate/cloned:
    gfp: {alpha: 3, eta_temperature: 1e-4}
    fql: {alpha: 30000}
    rebrac: {actor_alpha: 1, critic_alpha: 0.001}
  D4RL/relocate/expert:
    gfp: {alpha: 3, eta_temperature: 0.001}
    fql: {alpha: 30000}
    rebrac: {actor_alpha: 0.1, critic_alpha: 0.001}
  mujoco/halfcheetah/simple:
    gfp: {alpha: 0.03, eta_temperature: 1e-6}
    fql: {alpha: 100}
    rebrac: {actor_alpha: 0.01, critic_alpha: 0.03}
  mujoco/halfcheetah/medium:
    gfp: {alpha: 0.1, eta_temperature: 0.001}
    fql: {alpha: 100}
    rebrac: {actor_alpha: 0.03, critic_alpha: 0}
  mujoco/halfcheetah/expert:
    gfp: {alpha: 3, eta_temperature: 0.01}
    fql: {alpha: 1000}
    rebrac: {actor_alpha: 0.03, critic_alpha: 0.001}
  mujoco/hopper/simple:
    gfp: {alpha: 3, eta_temperature: 0.001}
    fql: {alpha: 300}
    rebrac: {actor_alpha: 0.03, critic_alpha: 0.001}
  mujoco/hopper/medium:
    gfp: {alpha: 3, eta_temperature: 0.001}
    fql: {alpha: 300}
    rebrac: {actor_alpha: 0.3, critic_alpha: 0.01}
  mujoco/hopper/expert:
    gfp: {alpha: 3, eta_temperature: 0.01}
    fql: {alpha: 1000}
    rebrac: {actor_alpha: 0.3, critic_alpha: 0.01}
  mujoco/walker2d/simple:
    gfp: {alpha: 3, eta_temperature: 0.1}
    fql: {alpha: 1000}
    rebrac: {actor_alpha: 0.1, critic_alpha: 0.01}
  mujoco/walker2d/medium:
    gfp: {alpha: 0.3, eta_temperature: 0.01}
    fql: {alpha: 300}
    rebrac: {actor_alpha: 0.03, critic_alpha: 0.001}
  mujoco/walker2d/expert:
    gfp: {alpha: 3, eta_temperature: 0.001}
    fql: {alpha: 300}
    rebrac: {actor_alpha: 0.1, critic_alpha: 0.001}
  # For runs that go on online, from FQL's authors.
  D4RL/pen/cloned online:
    fql: {alpha: 1000}
  D4RL/door/cloned online:
    fql: {alpha: 1000}
  D4RL/hammer/cloned online:
    fql: {alpha: 1000}
  D4RL/relocate/cloned online:
    fql: {alpha: 10000}
