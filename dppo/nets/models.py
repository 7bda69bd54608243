"""The models that a saved policy may have, since it must load without its algorithm's code."""

from dppo.nets.actor_critic import ActorCritic
from dppo.nets.continuous_q import SacModel, Td3Model
from dppo.nets.joint import JointModel
from dppo.nets.options import OptionModel
from dppo.nets.q import QModel

MODELS = {
    model.__name__: model for model in (ActorCritic, JointModel, OptionModel, QModel, SacModel, Td3Model)
}
