"""Arguments and rendering. No decisions are made here.

`app` declares the commands, and `inputs` turns their flags into an engine and a plan. A `*_command` module does the
rest of a command's work, and a `*_output` module prints it.

Example: `gangline plan -f cluster.yaml`, for 2 nodes of 8 GPUs and a gang of 2 such pods. `inputs` reads the 4 objects
and has the engine plan, and `plan_output` prints the gang's 2 binds. With a file that is not there, an `InputError`
reaches `app`, which prints one line and exits with 2.
"""
