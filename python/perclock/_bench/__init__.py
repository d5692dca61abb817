"""The implementation of `measure`, `compare`, `sweep`, `tune` and `do_bench`."""
