"""Decides. Changes and the time go in, a plan comes out: no I/O, no clock, no randomness.

Start reading at `scheduling_pass`.
"""
