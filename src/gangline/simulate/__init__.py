"""Replays a job history through the engine, on a virtual clock.

`machine` makes nodes and pods of a trace, `replay` plays the cluster's part between passes, and `statistics`,
`job_table` and `report` tell what came of it.
"""
