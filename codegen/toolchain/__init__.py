"""Compiles generated code, runs it natively or on an emulated core, and prices it."""
