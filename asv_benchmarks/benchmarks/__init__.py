"""The workloads, and the benchmarks that asv discovers. Nothing here needs a peer library."""
