"""The algorithms, by name. Listing them does not import JAX."""

from typing import NamedTuple


class Entry(NamedTuple):
    reference: str
    actions: tuple[str, ...]
    summary: str
    from_data: bool = False


_ANY, _DISCRETE, _CONTINUOUS = ("discrete", "continuous", "multi-discrete"), ("discrete",), ("continuous",)
_EITHER = _DISCRETE + _CONTINUOUS

ALGORITHMS = {
    "ppo": Entry("paceline.algorithms.ppo:PPO", _ANY, "Proximal Policy Optimization"),
    "a2c": Entry("paceline.algorithms.a2c:A2C", _ANY, "Advantage Actor-Critic"),
    "pqn": Entry("paceline.algorithms.pqn:PQN", _DISCRETE, "Parallelised Q-Network: Q(λ) with no replay"),
    "dqn": Entry("paceline.algorithms.dqn:DQN", _DISCRETE, "Deep Q-Network; double and dueling as options"),
    "al-dqn": Entry("paceline.algorithms.al_dqn:ALDQN", _DISCRETE, "DQN with Advantage Learning"),
    "clipped-al-dqn": Entry(
        "paceline.algorithms.clipped_al_dqn:ClippedALDQN", _DISCRETE, "DQN with Clipped Advantage Learning"
    ),
    "soft-q": Entry("paceline.algorithms.soft_q:SoftQ", _DISCRETE, "Soft Q-learning"),
    "sac": Entry("paceline.algorithms.sac:SAC", _CONTINUOUS, "Soft Actor-Critic"),
    "td3": Entry("paceline.algorithms.td3:TD3", _CONTINUOUS, "Twin Delayed DDPG"),
    "gfp": Entry("paceline.algorithms.gfp:GFP", _CONTINUOUS, "Guided Flow Policy", True),
    "fql": Entry("paceline.algorithms.fql:FQL", _CONTINUOUS, "Flow Q-Learning", True),
    "ifql": Entry("paceline.algorithms.ifql:IFQL", _CONTINUOUS, "Implicit Flow Q-Learning", True),
    "iql": Entry("paceline.algorithms.iql:IQL", _EITHER, "Implicit Q-Learning", True),
    "rebrac": Entry("paceline.algorithms.rebrac:ReBRAC", _CONTINUOUS, "TD3 held near the data, twice", True),
    "td3-bc": Entry("paceline.algorithms.td3_bc:TD3BC", _CONTINUOUS, "TD3 with behaviour cloning", True),
    "rlpd": Entry("paceline.algorithms.rlpd:RLPD", _CONTINUOUS, "Online SAC with prior data", True),
    "bc": Entry("paceline.algorithms.bc:BC", _ANY, "Behaviour cloning", True),
    "iq-learn": Entry("paceline.algorithms.iq_learn:IQLearn", _EITHER, "Imitation by inverse soft-Q learning", True),
}
