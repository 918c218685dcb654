"""What is asked of the engine besides one pass.

`settling` runs passes until nothing changes, and `survey` tells how the queues stand. For `diff`, `what_if` rewrites
the objects and `comparison` sets two plans side by side. `differences` checks a long-lived ledger against a fresh one.
"""
