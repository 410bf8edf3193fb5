"""Measurements of numbanet. docs/benchmarking.md describes the method and the commands."""
