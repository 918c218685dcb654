"""A Kubernetes scheduler for shared GPU clusters.

The public surface is the `gangline` command. Every module of this package is internal.
"""
