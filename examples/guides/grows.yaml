# For --config: what `run` sets by itself when it finds an autoscaler.
clusterGrows: true
