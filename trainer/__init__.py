"""A small NumPy trainer whose checkpoints codegen exports."""
