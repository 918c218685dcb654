"""A real control plane on loopback, with simulated nodes. The live tests and the benchmarks use it too.

`gangline sandbox --nodes 4 --gpus 8` starts three processes (etcd, the API server and the controller manager), creates
4 Node objects with 32 GPUs in all, and runs the scheduler and one kubelet stand-in for all of them.
"""
