"""Export graphs, and compile and verify their engines."""
