# shellcheck shell=bash
# The chart on a NotReady node.
source tests/e2e/helpers.sh

"$lab" stand-in "$work" "$ip" >"$work/stand-in.log" 2>&1 &
ctr -n k8s.io images import target/edgepod-image.tar >/dev/null
make_echo_files
"$node" _load lab.test/echo:1 "$work/echo" >/dev/null

check "the node is NotReady" is False '{.status.conditions[?(@.type=="Ready")].status}' node/node
check "the in-cluster API address is dead" bash -c '! curl -skm1 https://10.96.0.1/ >/dev/null'

cat >"$work/values.yaml" <<YAML
$(stand_in_values)
handoff: {policy: Auto, settleSeconds: 2, controllerReplicas: 2}
YAML
helm install edgepod charts/edgepod --namespace edgepod-system --create-namespace --values "$work/values.yaml" >/dev/null
edge_ca edgepod-system
expect "with no token the pod runs, and says so" says "there is no Cloudflare API token"
give_token

kubectl create namespace apps >/dev/null
kubectl label namespace apps pod-security.kubernetes.io/enforce=privileged >/dev/null
expect "the app's namespace is ready" kubectl -n apps get serviceaccount default
kubectl -n apps run echo --image=lab.test/echo:1 --overrides='{"spec": {"hostNetwork": true, "tolerations": [{"operator": "Exists"}]}}' \
  --command -- /lab echo "$ip:8080" >/dev/null
kubectl -n apps expose pod echo --port=80 --target-port=8080 >/dev/null
kubectl -n apps create ingress app --class=cloudflare '--rule=app.example.com/*=echo:80' >/dev/null
expect "a host-network backend answers through the tunnel" serves app.example.com
expect "the pod is ready" edge_pod_is true 'status.containerStatuses[0].ready'
check "it never restarted" edge_pod_is 0 'status.containerStatuses[0].restartCount'
check "the node is still NotReady" is False '{.status.conditions[?(@.type=="Ready")].status}' node/node
check "edgepod is PID 1, not root, and has no capability" \
  test "$(grep -cE '^(NSpid:.*\s1|Uid:\s65532.*|CapBnd:\s0+|NoNewPrivs:\s1)$' "/proc/$(processes run)/status")" = 4
check "edgepod plan works by kubectl exec" \
  test "$(kubectl -n edgepod-system exec deployment/edgepod -- edgepod plan)" = "Nothing would change at Cloudflare."

expect "doctor asks the pod by exec, and finds all well" is_all_well
check "and has tried each hop" test "$(grep -cE '^ok +app.example.com: (DNS|edge|connector|Envoy|backend) ' "$work/doctor")" = 5
envoy=$(pgrep --parent "$(processes run)" envoy)
kill -STOP "$envoy"
diagnoses "a frozen Envoy" 'Envoy in pod .* does not answer'
expect "it is replaced" is_all_well

check "on one node it is one pod" test "$(own get pods -l 'app.kubernetes.io/component in (edge,spare)' -o name | wc -l)" = 1

check "the only node can be drained" kubectl drain node --pod-selector=app.kubernetes.io/name=edgepod --delete-emptydir-data --timeout=60s
expect "and the edge pod comes back to it" rolled_out edgepod
expect "and serves" serves app.example.com
kubectl uncordon node >/dev/null

"$node" _api_stop
diagnoses "the API server that is down" 'cannot reach the API server'
first=$(processes run)
kill -KILL "$first"
expect "the container's death takes the connector off the edge" answers app.example.com 530
expect "with no API server, the restarted container serves" serves app.example.com
"$node" _api_start

expect "the hand-off waits for the pod network" phase_is WaitingForNetwork

start_load app.example.com
visit app.example.com '/?delay_ms=12000' >"$work/slow" &
slow=$!
own rollout restart deployment/edgepod >/dev/null
expect "the edge pod is replaced" rolled_out edgepod
wait $slow || true
check "a request in flight outlives it" grep -q '"name": "echo"' "$work/slow"
lossless "restart of the single edge pod, with no CNI"
