"""Trains a Crazyflie to lap four gates, and exports it: python examples/gates.py

The target is the middle of the next gate, at yaw 0. User(6) adds the direction through that gate and the
way from it to the one after. The firmware moves the target, and gives those values in policy_user.h.
"""

import numpy as np

import codegen
import trainer
from codegen.model.terms import ErrorLimits
from trainer.environments import Outcome, Quadrotor

# One column for each gate, in metres.
MIDDLES = np.array([[0.6, 0, -0.6, 0], [0, 0.6, 0, -0.6], [1.0, 1.2, 1.0, 0.8]])
DIRECTIONS = np.array([[0, -1, 0, 1], [1, 0, -1, 0], [0, 0, 0, 0]])
ONWARDS = np.roll(MIDDLES, -1, axis=1) - MIDDLES
RADIUS = 0.2
OBSERVATION = "Position.OrientationRotationMatrix.LinearVelocity.AngularVelocity.ActionHistory(1).User(6)"


class Gates(Quadrotor):
    keeps_meaning = True  # its `advance` moves the target, and leaves the actions alone
    error_limits = ErrorLimits(position=1.0, velocity=2.0)
    saved = (*Quadrotor.saved, "gate")

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.gate = np.zeros(self.count, int)

    def reset(self, which):
        super().reset(which)
        self.gate[which] = (self.gate[which] + 1) % 4
        position = self.state.position
        position[:, which] = (0.5 * position - 0.5 * DIRECTIONS[:, self.gate])[:, which]
        self.state.rotors[:, which] = 0.8  # it takes over from a hover

    def user(self, state):
        return np.vstack([DIRECTIONS, ONWARDS])[:, self.gate]

    def reward(self, state):
        """For flying through the gate at 0.6 m/s, while closing in on its axis."""
        through = DIRECTIONS[:, self.gate]
        aside = state.position - through * (state.position * through).sum(0)
        off = np.linalg.norm(state.velocity - 0.6 * through + 2 * aside, axis=0)
        turning = 0.03 * np.linalg.norm(state.rates, axis=0) + np.abs(state.quaternion[3])
        return 2.5 - 0.6 * off - 2 * np.linalg.norm(aside, axis=0) - turning

    def advance(self, actions):
        rewards, failed, _ = super().advance(actions)
        position = self.state.position
        crossed = (position * DIRECTIONS[:, self.gate]).sum(0) >= 0
        passed = crossed & (np.linalg.norm(position, axis=0) < RADIUS)
        position -= passed * ONWARDS[:, self.gate]
        self.gate[passed] = (self.gate[passed] + 1) % 4
        return Outcome(rewards + 50 * passed, failed | (crossed & ~passed))

    def errors(self):
        return None  # there is no place to end at, so only the return is scored


def main(out="runs/gates", steps=6_000_000):
    run = trainer.train(Gates, out, observation=OBSERVATION, steps=steps)
    print(run.policy.score)
    # Export cannot simulate the gates, so it needs to be told that training has flown them.
    codegen.export(run.policy, f"{out}/firmware", firmware="crazyflie", allow_unflown=True)
    print(f"Complete {out}/firmware/policy_user.h, then build as the README.md beside it says.")


if __name__ == "__main__":
    main()
