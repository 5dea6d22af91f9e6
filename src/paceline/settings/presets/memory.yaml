# For any env, when there is a memory. `hidden` is then what follows the core.
all:
  hidden: [128]

ppo:
  activation: relu

a2c: # Gradients reach no further back than the rollout does.
  rollout_length: 32
