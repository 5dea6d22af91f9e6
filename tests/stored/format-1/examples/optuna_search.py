"""Searches PPO's settings with Optuna, and then scores the best on seeds that had no part in choosing it.

python examples/optuna_search.py
"""

import optuna

import paceline


def search(trials: int = 20, steps: int = 50_000) -> tuple[dict[str, float], float]:
    def train(settings: dict[str, float], seeds: list[int]) -> paceline.Run:
        return paceline.train("ppo", "CartPole-v1", steps=steps, seeds=seeds, eval_every=0, progress=False, **settings)

    def objective(trial: optuna.Trial) -> float:
        trial.suggest_float("lr", 1e-5, 1e-2, log=True)
        trial.suggest_float("gae_lambda", 0.8, 1)
        score = train(trial.params, seeds=[0, 1]).score
        return float("nan") if score is None else score  # A seed diverged, and Optuna counts NaN as a failed trial.

    # The sampler is seeded and finished runs are not repeated, so a search that was stopped soon catches up.
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(objective, n_trials=trials)
    return study.best_params, train(study.best_params, seeds=[2, 3, 4, 5]).score


if __name__ == "__main__":
    print(*search())
