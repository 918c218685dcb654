"""Gives each gang its turn.

`line` says whose turn is next, and `seating` what follows from a turn for the others. `attempts` looks for room: now,
else later, else at others' cost. `tries` skips the attempts that are known to fail. `withdrawals` strikes out the binds
that relied on one which a better right has displaced.
"""
