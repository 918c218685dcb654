"""A real control plane on loopback, with simulated nodes. The live tests and the benchmarks use it too."""
