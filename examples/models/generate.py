"""Makes trace.csv: the six made-up teams of cluster.yaml for a week. `python generate.py > trace.csv`"""

from random import Random

HOUR = 3600
# Jobs a day, the sizes in GPUs, the usual runtime in hours, and the models that they ask for.
TEAMS = {
    "pretrain": (3, (16, 24, 32), 9, ("H100",)),
    "finetune": (8, (4, 8, 8), 4, ("H100", "H100|A100", "")),
    "vision": (8, (4, 8, 16), 4, ("A100", "")),
    "speech": (6, (2, 4, 8), 4, ("A100", "")),
    "serving": (4, (1, 2, 4), 10, ("L4",)),
    "notebooks": (16, (1, 1, 2), 2, ("",)),
}

random, rows = Random(1), []
for team, (per_day, sizes, hours, models) in TEAMS.items():
    for index in range(7 * per_day):
        submit = int((24 * random.randrange(7) + random.triangular(6, 22, 11)) * HOUR)
        runtime = 60 + int(hours * HOUR * random.lognormvariate(-0.3, 0.7))
        declared = int(runtime * random.uniform(1, 3) / HOUR) + 1
        gpus, model = random.choice(sizes), random.choice(models)
        rows.append((submit, f"{team}-{index},{submit},{runtime},{gpus},{model},{team},{declared}h"))

print("job,submit,runtime,gpus,model,queue,max_runtime")
for _, row in sorted(rows):
    print(row)
