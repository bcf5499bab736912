#!/usr/bin/env bash
# One device process for each site, on a Mosquitto of its own, with default settings.
# Usage: benchmarks/three_sites.sh BACKBONE ROUNDS OUT SITE...
set -euo pipefail
backbone=$1 rounds=$2 out=$3
shift 3
port=${PORT:-18831}
shared=(--bundle "$out/bundle" --mqtt "mqtt://127.0.0.1:$port")
mkdir -p "$out"
trap 'kill $(jobs -p) 2>/dev/null' EXIT

PATH="$PATH:/usr/sbin" mosquitto -p "$port" 2>"$out/mosquitto.log" & # loopback only
fedprompt export --backbone "$backbone" --out "$out/bundle"
sha256sum "$out/bundle/model.onnx" >"$out/model.sha256"
fedprompt serve "${shared[@]}" --state "$out/aggregator" --rounds "$rounds" --min-clients $# &
fleet=($!)
for site in "$@"; do
    name=$(basename "$site")
    edge_runtime run "${shared[@]}" --id "$name" --state "$out/$name" --data "$site" \
        2>"$out/$name.log" &
    fleet+=($!)
done
for process in "${fleet[@]}"; do wait "$process"; done
echo "Export and $rounds rounds took $SECONDS s"
sha256sum --check "$out/model.sha256"

for prompts in "$out/aggregator/latest.safetensors" "$out/bundle/first-prompts.safetensors" ""; do
    for site in "$@"; do
        echo "$(basename "$site"), ${prompts:-no prompts}"
        fedprompt eval --bundle "$out/bundle" ${prompts:+--prompts "$prompts"} --data "$site" 2>/dev/null
    done
done
