"""Finds nodes for the members of one gang.

`offer` asks the rules about a shape, `ranking` turns the answer into nodes for a batch of like pods, and `search`
fits a gang's shapes together, with `bounds` to cut it short.
"""
