"""Keeps room, as it frees, for gangs that have waited long. It is worked out anew in each pass, and never stored.

`expected_ends` says when each pod will be out of one gang's way, and `earliest_start` finds the first time at which
that gang fits. `reservations` keeps that room from the work behind it, unless that work will be gone in time.
`limits` does the same for a gang that waits for a limit.

Example: a gang needs all 8 GPUs of a node. 4 are free, and the pod on the others has declared that it ends in an hour.
The gang reserves the node from then. A job of 4 GPUs that declares 30 minutes may backfill; one of 2 hours may not.
"""
