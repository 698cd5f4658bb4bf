# shellcheck shell=bash
# What the idle pod costs as the kubelet sees it, which includes the processes that its probes start.
source tests/e2e/helpers.sh

# sample METRIC: its value for the edge pod, and the millisecond at which the kubelet read it.
sample() {
  kubectl get --raw /api/v1/nodes/node/proxy/metrics/resource |
    awk -v metric="$1" 'index($1, metric "{namespace=\"edgepod-system\"") == 1 { print $2, $3 }'
}

# The figures of an unoptimised build would say nothing.
if [ "${IMAGE_BUILD:-release}" = release ]; then
  sleep 30
  before=$(sample pod_cpu_usage_seconds_total)
  sleep 120
  after=$(sample pod_cpu_usage_seconds_total)
  millicores=$(echo "$before $after" | awk '{ printf "%.0f", ($3 - $1) / ($4 - $2) * 1e6 }')
  mebibytes=$(sample pod_memory_working_set_bytes | awk '{ printf "%.0f", $1 / 2^20 }')
  check "idle, the pod uses $millicores millicores, within its request" test "$millicores" -le 20
  check "and has a working set of $mebibytes MiB, within its request" test "$mebibytes" -le 128
fi
