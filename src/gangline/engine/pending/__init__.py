"""Keeps waiting gangs cheap: what is known to fail is not tried again until something could help it.

`classes` groups the gangs with equal requests. `precheck` proves, by the sums in `proofs`, that a class cannot start;
`gangs` leaves such classes out of a pass, and `parked` remembers them between passes. `failures` remembers the searches
that other gangs have lost. `starving` has the gangs that have waited long enough to reserve. `reference` stands in
for `parked` under `--no-batching`, and remembers nothing. `budget` bounds a live pass, and `limit` replays that.

Example: 500 gangs of 8 GPUs wait in one queue, and no node has 8 free. They are one class, and one sum over the nodes
parks it. Passes then ignore all 500 until a pod leaves a node that they could use, or their queue's figures move.
"""
