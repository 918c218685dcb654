"""Every run of every gang, in a database, and the GPU-hours that they used.

`tracker` turns what the cluster shows of pods into `records`, and `hours` turns their starts and ends into use by the
hour, day and week. `writer` stores each batch of those in one transaction. `queries` reads them for `tables` and the
page, and `trace` for a replay. `database` opens SQLite or PostgreSQL, and `schema` and `migrations` say what is in it.

A pod is known by its UID for as long as the cluster shows it, and use is added in the transaction that moves the time
up to which it is counted. So whenever the recorder dies, the next one counts each pod and each second once.

Example: two pods of 4 GPUs run from 10:30, and are evicted at 12:00. That is one run of 8 GPUs, which ended as
Reclaimed, and use of 4 GPU-hours in the hour from 10:00 and 8 in the next.
"""
