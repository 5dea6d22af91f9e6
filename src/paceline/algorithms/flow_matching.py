"""The settings of a flow policy."""

from typing import ClassVar

from jaxtyping import PRNGKeyArray

from paceline.algorithms.from_data import FromData
from paceline.envs.actions import Continuous
from paceline.envs.spaces import Spaces
from paceline.fields import SmallCount
from paceline.networks.flow import Flow


class FlowMatching(FromData):
    action_spaces = (Continuous,)
    needs_noise = True
    time_features: ClassVar[int] = 1

    flow_steps: SmallCount = 10
    """Euler steps from noise to an action."""

    def flow(self, key: PRNGKeyArray, spaces: Spaces) -> Flow:
        mlp = self.mlp(key, spaces, spaces.action.size, action_size=spaces.action.size + self.time_features)
        return Flow(mlp, self.flow_steps, self.time_features)
