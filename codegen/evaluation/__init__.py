"""Judging the compiled header: in closed loop, and against the log of a flight."""
