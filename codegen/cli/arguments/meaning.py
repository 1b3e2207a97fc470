"""What a policy's numbers mean."""

from argparse import ArgumentParser


def add_meaning(command: ArgumentParser, airframe: str) -> None:
    group = command.add_argument_group("what a quadrotor's numbers mean, if the checkpoint does not say")
    group.add_argument(
        "--observation", metavar="A.B.C", help="the inputs in order, such as Position.LinearVelocity"
    )
    group.add_argument("--action", metavar="MEANING", help="rotor_speeds, or Isaac Lab's thrust_moments")
    group.add_argument("--policy-hz", type=float, metavar="HZ", help="the rate that it was trained at")
    group.add_argument("--airframe", metavar="FILE", help=f"a preset or a file, as for train: {airframe}")
