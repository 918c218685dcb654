"""Replays a job history through the engine, on a virtual clock.

`machine` makes nodes and pods of a trace, `replay` plays the cluster's part between passes, and `statistics`,
`job_table` and `report` tell what came of it. `forecast` runs a real cluster forward, for expected starts.

Example: on 8 GPUs, two jobs of 8 GPUs and 100 seconds arrive together. The first starts at 0 and the second at 100,
so the mean wait is 50 seconds, the slowdowns are 1 and 2, and the utilisation is 100%.
"""
