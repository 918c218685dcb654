"""Kueue's quotas, for `gangline convert`. Nothing else reads them: under Kueue, its quota is the only one.

`objects` has the four kinds, `flavors` finds each ResourceFlavor's GPU model, and `queues` makes the Queues.
"""
