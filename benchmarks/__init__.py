"""The benchmarks. They need Linux, and a machine that is doing nothing else.

    python -m benchmarks.decisions                        every case that needs no cluster
    python -m benchmarks.decisions reclaim one-short      some of them
    python -m benchmarks.decisions --shrink 50 --verify   small, with the audit and the plan of --no-batching
    python -m benchmarks.decisions plain --write FOLDER   only the input, and the command to profile
    python -m benchmarks.new_pod --queues 50 --case young --profile FILE

Each takes --help.
"""
