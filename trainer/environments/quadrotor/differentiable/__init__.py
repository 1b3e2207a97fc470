"""The quadrotor for `bptt`: rollouts under wind and load, their cost, and its gradient."""
