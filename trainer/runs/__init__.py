"""A run from start to finish: its inputs, its folder, its checkpoint, and sweeps of many."""
