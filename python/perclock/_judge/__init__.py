"""Checks and ranks machine-written kernels. docs/guides/judge.md says how."""
