"""A camera publisher, a client and a node process, for the demo, tests and benchmarks."""
