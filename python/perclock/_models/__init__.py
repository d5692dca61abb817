"""Converts, loads and saves whole models. All but `api` and `account` need PyTorch."""
