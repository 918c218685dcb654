# Queues wait for borrowed GPUs to come back.
pauseEvictions: true
