"""The gangs that operators make. `table.yaml` says how, in `expressions`; `table` applies it to pods and owners."""
