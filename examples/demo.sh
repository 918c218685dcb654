#!/bin/sh
# `make demo`: plans examples/cluster.yaml from the file, then schedules the same gangs on a real control plane.
set -eu
cd "$(dirname "$0")/.."

show() {
    printf '\n$ %s\n' "$*"
    "$@"
}

pods() {
    show kubectl get pods -o 'custom-columns=POD:.metadata.name,PHASE:.status.phase,NODE:.spec.nodeName,REASON:.status.conditions[?(@.type=="PodScheduled")].reason'
}

if [ "${1:-}" != inside-the-sandbox ]; then
    echo "1. From a file, with no cluster."
    show gangline plan -f examples/cluster.yaml
    show gangline explain pretrain -f examples/cluster.yaml
    printf '\n2. The same gangs, on a real API server with simulated nodes.\n'
    show gangline sandbox --nodes 0 --page -- sh examples/demo.sh inside-the-sandbox
    printf '\nThe sandbox is gone again. To keep one: .venv/bin/gangline sandbox\n'
    exit
fi

show kubectl apply -f examples/cluster.yaml
kubectl wait --for=condition=Ready --timeout=60s pod/notebook pod/sweep-0 pod/sweep-1 >/dev/null
kubectl wait --for=condition=Ready --timeout=60s pod -l gangline.dev/gang=finetune >/dev/null
kubectl wait --for=condition=PodScheduled=false --timeout=60s pod -l 'gangline.dev/gang in (pretrain, rollout)' >/dev/null
pods

printf '\n3. Follow the explanation: lift the taint, and pretrain starts whole.\n'
show kubectl taint nodes gpu-4 gpu-5 reserved-
kubectl wait --for=condition=Ready --timeout=60s pod -l gangline.dev/gang=pretrain >/dev/null
pods

printf '\n4. The cluster is full of borrowers. A team with a quota takes a node back, at the least cost.\n'
show kubectl apply -f examples/reclaim.yaml
kubectl wait --for=condition=Ready --timeout=60s pod/detector >/dev/null
pods
show gangline queues

printf '\n5. Who was evicted, and for whom, is on record.\n'
for _ in $(seq 60); do
    gangline history --outcome Evicted -o csv | grep -q detector && break
    sleep 0.5
done
show gangline history

if [ -t 0 ] && [ -t 1 ]; then
    printf '\nAll of this is on a page too: %s\nPress Enter to end the demo. ' "$GANGLINE_PAGE"
    read -r _
fi
