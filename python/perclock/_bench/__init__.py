"""The instrument: what `measure`, `compare`, `sweep`, `tune` and `do_bench` are made of."""
