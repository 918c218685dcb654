"""The scheduler against a real API server.

Informers fill a `Cache`, the `Leader` runs a pass of the engine whenever that changes, and the `Outbox` carries the
plan out. Say that a Job creates 4 pods. The pod informer puts each in the cache, and a pass plans 4 binds. The outbox
assumes all 4 onto their nodes, so that the next pass counts the room as taken. It then sends 4 dry-run binds and, if
none is refused, 4 real ones. Each assumption ends when the watch shows the pod bound.
"""
