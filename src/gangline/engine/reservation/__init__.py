"""Keeps room, as it frees, for gangs that have waited long. It is worked out anew in each pass, and never stored.

`hopefuls` are the gangs that may try. `departures` says when each pod will be out of one gang's way, `openings` finds
the first moment at which that gang fits, and `reservations` fences that room off from the work behind it.
"""
