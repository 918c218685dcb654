"""Kubernetes objects into the model. Files and watches both come through here."""
