"""One pass: every waiting gang gets its turn, and the result is a plan.

`run` has the loop, and `order` says whose turn is next. `allocate` carries out a turn, with the search in `room`:
bind, else nominate, else preempt. `cached_search` skips the searches that are known to fail. `displace` deals with
what had been planned for a victim, and `repair` with gangs that run below their minimum. `rivals` and
`call_off` take back the evictions for a gang that cannot keep its room, and `withhold` what must wait for a gang that a
live pass has not reached. `holds` counts on booting nodes before anyone is evicted, and says which room is only
held; `awaiting_boot` gives parked gangs a turn for that. `plan` assembles the result,
`reasons` says why each remaining pod waits, and `news` which of those reasons are new. `line` and `longest_waiting`
are parts of the order, and `places` shows it. `out_of_time` ends gangs past an enforced runtime, and `moves`
moves work.

Example: two nodes of 8 GPUs, one of them full of a borrower's pods. Gang a (8 GPUs) has the first turn, and is bound to
the empty node. Gang b (8 GPUs, within its quota) finds no room now or later, so the borrower is evicted and b is
nominated. That freed room, so there is a second round. Nothing changes in it, and the pass ends.
"""
