from argparse import Namespace

from codegen import formats
from codegen.model import Policy


def load(given: Namespace) -> Policy:
    return formats.load(given.file, gru=given.gru, agents=given.agents, td3_clamp=given.td3_clamp)
