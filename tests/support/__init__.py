"""Real components for the tests and the benchmarks."""
