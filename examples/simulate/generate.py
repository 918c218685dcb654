"""Makes trace.csv: three made-up teams for a week. `python generate.py > trace.csv`"""

from random import Random

HOUR = 3600
# Jobs a day, the sizes in GPUs, and the usual runtime in hours.
TEAMS = {
    "language": (5, (8, 16, 16, 32, 48), 5),
    "vision": (18, (2, 4, 4, 8, 8, 16), 2),
    "notebooks": (34, (1, 1, 2), 1),
}

random, rows = Random(1), []
for team, (per_day, sizes, hours) in TEAMS.items():
    for index in range(7 * per_day):
        submit = int((24 * random.randrange(7) + random.triangular(6, 22, 11)) * HOUR)
        runtime = 60 + int(hours * HOUR * random.lognormvariate(-0.4, 0.8))
        declared = int(runtime * random.uniform(1, 3) / HOUR) + 1
        rows.append((submit, f"{team}-{index},{submit},{runtime},{random.choice(sizes)},{team},{declared}h"))

print("job,submit,runtime,gpus,queue,max_runtime")
for _, row in sorted(rows):
    print(row)
