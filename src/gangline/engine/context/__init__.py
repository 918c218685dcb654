"""What the pass has decided so far.

The `draft` has the seats and evictions, and `turns` each gang's progress. `holds` keeps room for nominees, `repairs`
times a gang that runs below its minimum, and `volume_choices` gives each claim of the finished draft a volume.
"""
