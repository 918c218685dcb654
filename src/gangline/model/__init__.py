"""Frozen values that every other layer speaks in. Times are seconds since the epoch.

Example: a pod that asks for 500m cpu, 1Gi of memory and 2 GPUs has the amounts 500, 1073741824 and 2: integers, with
cpu in thousandths. Four such pods with one `GangId` and a minimum of 3 are a `Gang`. A `Plan` binds three or four of
them, or none, and gives a `Reason` for those that wait.
"""
