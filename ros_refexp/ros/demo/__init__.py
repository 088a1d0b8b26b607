"""The program that `make demo` runs."""
