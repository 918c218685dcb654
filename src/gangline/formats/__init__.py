"""Kubernetes objects, settings, snapshots and job histories into the model."""
