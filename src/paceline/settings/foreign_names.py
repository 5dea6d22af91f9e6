"""What other libraries, chiefly Stable-Baselines3, CleanRL, Brax and RLlib, call our settings."""

EQUIVALENTS = {
    "data": ("dataset",),
    "offline_updates": ("offline_steps",),
    "steps": ("online_steps", "total_timesteps", "num_timesteps"),
    "discount": ("gamma", "discounting"),
    "lr": ("learning_rate",),
    "actor_lr": ("policy_lr",),
    "critic_lr": ("q_lr",),
    "temperature_lr": ("alpha_lr",),
    "lr_schedule": ("anneal_lr", "learning_rate_schedule"),
    "optimizer": ("optimizer_class", "use_rms_prop"),
    "optimizer_eps": ("adam_epsilon",),
    "max_grad_norm": ("grad_clip",),
    "hidden": ("net_arch", "hidden_layer_sizes"),
    "activation": ("activation_fn",),
    "encoder": ("features_extractor_class",),
    "shared_network": ("vf_share_layers",),
    "env": ("env_id", "environment"),
    "envs": ("num_envs", "n_envs"),
    "frame_stack": ("n_stack",),
    "normalize_obs": ("norm_obs", "normalize_observations"),
    "normalize_reward": ("norm_reward",),
    "reward_scale": ("reward_scaling",),
    "reward_clip": ("clip_reward", "clip_rewards"),
    "rollout_length": ("n_steps", "num_steps", "unroll_length"),
    "n_step": ("n_steps",),
    "epochs": ("n_epochs", "num_epochs", "update_epochs", "num_sgd_iter", "num_updates_per_batch"),
    "minibatches": ("num_minibatches",),
    "gae_lambda": ("lambda_",),
    "clip": ("clip_range", "clip_coef", "clip_param", "clipping_epsilon"),
    "entropy_weight": ("ent_coef", "entropy_cost", "entropy_coeff"),
    "value_weight": ("vf_coef", "vf_loss_coeff", "vf_loss_coefficient"),
    "buffer_size": ("max_replay_size",),
    "warmup_steps": ("learning_starts", "min_replay_size", "num_steps_sampled_before_learning_starts"),
    "epsilon_start": ("exploration_initial_eps", "start_e"),
    "epsilon_end": ("exploration_final_eps", "end_e"),
    "double": ("double_q",),
    "loss": ("td_error_loss_fn",),
    "critics": ("n_critics",),
    "target_rate": ("tau",),
    "target_noise": ("target_policy_noise", "policy_noise"),
    "target_noise_clip": ("noise_clip",),
    "exploration_noise": ("action_noise",),
    "policy_delay": ("policy_frequency",),
    "gap_weight": ("alpha",),
    "temperature": ("alpha", "ent_coef", "initial_alpha"),
    "learn_temperature": ("autotune",),
    "eval_episodes": ("n_eval_episodes",),
    "eval_envs": ("num_eval_envs",),
    "eval_greedy": ("deterministic_eval",),
    "env_workers": ("num_workers", "num_env_runners", "num_rollout_workers"),
    "deterministic": ("torch_deterministic",),
    "video": ("capture_video",),
    "wandb.project": ("project", "wandb_project_name"),
    "wandb.entity": ("entity", "wandb_entity"),
    "track": ("logger",),
}
"""Each of our settings, with the names that have its meaning."""

CONVERSIONS = {
    "minibatches": (("batch_size", "minibatch_size"), "the number of minibatches in a rollout, not their size"),
    "updates_per_step": (
        ("train_freq", "train_frequency", "gradient_steps", "grad_updates_per_step"),
        "the gradient steps for each env step, counted over all envs; 0.25 is one update every 4 steps",
    ),
    "target_every": (
        ("target_update_interval", "target_network_frequency", "target_network_update_freq"),
        "in updates, not in env steps",
    ),
    "eval_every": (("eval_freq", "evaluation_interval", "num_evals"), "an interval in env steps, summed over all envs"),
    "log_every": (("log_interval",), "an interval in env steps, summed over all envs"),
    "checkpoint_every": (("save_freq",), "in seconds, not in steps"),
}
"""Each of our settings, with the names that control the same behaviour in another unit, and our unit."""


def find_counterparts(key: str) -> dict[str, str]:
    """Return our settings for another library's `key`, each with a clause about its unit if that differs.

    >>> find_counterparts("gamma"), find_counterparts("save_freq")
    ({'discount': ''}, {'checkpoint_every': 'in seconds, not in steps'})
    """
    equivalents = {name: "" for name, keys in EQUIVALENTS.items() if key in keys}
    return equivalents | {name: unit for name, (keys, unit) in CONVERSIONS.items() if key in keys}
