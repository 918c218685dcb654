"""The benchmarks. They need Linux, and a machine that is doing nothing else.

    python -m benchmarks --openb FOLDER --swf FILE --traces FOLDER   all, then the targets and the chart
    python -m benchmarks decisions new_pod                some parts; the others keep their last figures
    python -m benchmarks.decisions                        every case that needs no cluster
    python -m benchmarks.decisions reclaim one-short      some of them
    python -m benchmarks.decisions --shrink 50 --verify   small, with the audit and the plan of --no-batching
    python -m benchmarks.decisions plain --write FOLDER   only the input, and the command to profile
    python -m benchmarks.new_pod --queues 50 --case young --profile FILE
    python -m benchmarks.backlog busy-200 --seeds 1 --write FOLDER
    python -m benchmarks.churn --case small --arrivals 100 --losses
    python -m benchmarks.lost_work FOLDER --parallel 2
    python -m benchmarks.live_binds --gangs 10 --workload plain --keep FOLDER

Each takes --help.
"""
