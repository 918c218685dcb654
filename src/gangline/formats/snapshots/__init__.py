"""Snapshots: all that a pass reads, in one file that every later release must be able to read.

Objects are cut down (`trimming`) and kept as bytes (`records`). `document` puts them under a heading, and `saving`
on the disk. `redaction` replaces the names in them.
"""
