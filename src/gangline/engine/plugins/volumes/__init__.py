"""Volumes. `sites` says where a pod's volumes can be had, `sharing` what pods on a node or a claim take from each
other, and `binding` whether enough free volumes are left, which it asks of a `shelf`.
"""
