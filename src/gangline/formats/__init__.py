"""Kubernetes objects and settings into the model, and reasons out into words."""
