"""Waiting costs nothing: what is known to be refused is not tried again until something could help it.

`parked` keeps whole lots of gangs out of a pass, where `screening` finds `proofs` that need no search. `refusals` keeps
the outcome of the searches that the others have lost, and `elders` the place in line of parked gangs that may reserve.
A pass that starts with none of this finds the same proofs and loses the same searches, so it decides nothing.
"""
