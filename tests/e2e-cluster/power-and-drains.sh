# shellcheck shell=bash
# Three nodes and the chart's defaults. Each node loses power and is drained, before a hand-off and after one.
source tests/e2e-cluster/helpers.sh

# Long enough for Envoy to try a dead endpoint again, twice.
outage_seconds=45

start_world
import_everywhere target/edgepod-image.tar
install_chart charts/edgepod
expect "with no CNI and no settings, an Ingress answers through the tunnel" serves app.example.com
start_load app.example.com
expect "two nodes have an edge pod" is_a_pair "$edge_pods"
check "one label selects both" is_a_pair cloudflare.unmango.dev/edge=true
expect "doctor finds nothing wrong" is_all_well
check "Helm sees no drift" no_drift

make_service_token
first_node=$(nodes_of app.kubernetes.io/component=edge)
upgrade --set "rescue.apiHostname=api.example.com,rescue.sshHostname=ssh.example.com,rescue.allow.serviceTokens={$(of_token id)}"
has_settled() { rolled_out edgepod && rolled_out edgepod-spare && is_a_pair "$edge_pods"; }
expect "the spare follows an upgrade" is api.example.com '{..env[?(@.name=="EDGEPOD_RESCUE_API_HOSTNAME")].value}' -n edgepod-system deployment/edgepod-spare
expect "and both are replaced" has_settled
lost_nothing "three nodes, no CNI, default values; helm upgrade"

with_service_token laptop api.example.com 16443
with_service_token laptop ssh.example.com 16022
save_kubeconfig() { edgepod kubeconfig >"$work/kubeconfig-16443"; }
expect "a new leader has recorded the rescue path" save_kubeconfig
# Cloudflare gives each connection to either edge pod.
ssh_reaches() { [ "$(for _ in $(seq 20); do curl -sm3 http://127.0.0.1:16022/hostname || echo none; done | sort -u)" = "$1" ]; }
expect "SSH reaches the node that the edge pod was on, and no other" ssh_reaches "$first_node"
check "the EdgePod names that node" is "$first_node" '{.status.sshNode}' -n edgepod-system edgepod/edgepod

# A pod that was there before the cut still looks ready, so the node is asked what really runs.
is_back() { $cluster in "$1" pgrep --full '^/lab echo' && kubectl get --raw "/api/v1/nodes/node$1/proxy/healthz"; }
has_left() { is_on_two_nodes "$edge_pods" && ! nodes_of "$edge_pods" | grep -x "$1"; }

# cut_each_node WHEN IS_WHOLE: the command IS_WHOLE says when the cluster has recovered.
cut_each_node() {
  local number holder cut
  for number in 1 2 3; do
    holder=$(nodes_of app.kubernetes.io/component=edge)
    start_load app.example.com
    cut_power $number
    cut=$SECONDS
    diagnoses "the power cut" "node node$number does not answer|cannot reach the API server"
    sleep $((cut + outage_seconds - SECONDS))
    # Nothing can be moved while the API server is away.
    if [ $number != 1 ] && [ "$holder" = node$number ]; then
      expect "the edge pod leaves the dead node, and two living ones have one again" has_left node$number
    fi
    $cluster on $number
    expect "node$number is back" is_back $number
    expect "and so is every pod" "$2"
    recovered_in_time "power cut to node$number, $1"
  done
}
is_whole() { has_settled && is_all_well && sleep 6 && has_settled; }
is_whole_and_handed_off() { is_whole && is_handed_off; }

drain() { kubectl drain "$@" --ignore-daemonsets --delete-emptydir-data --timeout=90s >"$work/drain" 2>&1 || { cat "$work/drain" && false; }; }
has_no_pod_of_ours() { none own get pods --field-selector "spec.nodeName=$1" -o name; }

# drain_each_node WHEN: with no pause for pods to settle between one drain and the next.
drain_each_node() {
  local node began
  start_load app.example.com
  for node in node1 node2 node3; do
    began=$SECONDS
    check "$node is drained" drain $node
    expect "in $((SECONDS - began)) s, and none of our pods stays on it" has_no_pod_of_ours $node
    kubectl uncordon $node >/dev/null
  done
  expect "the edge pods part again" has_settled
  lost_nothing "drain of each node in turn, $1"
}

cut_each_node "before a hand-off" is_whole
drain_each_node "before a hand-off"
check "SSH still reaches $first_node alone" ssh_reaches "$first_node"

start_load app.example.com
$cluster cni
check "it hands off" edgepod handoff --timeout 3m
expect "to two proxies and two controllers, each pair on two nodes" is_handed_off
lost_nothing "CNI added, hand-off across nodes"

drain_each_node "after a hand-off"
expect "the pairs are on two nodes again" is_handed_off
check "no drain caused a fall-back" is 0 '{.status.handoff.fallBacks}' -n edgepod-system edgepod/edgepod
cut_each_node "after a hand-off" is_whole_and_handed_off
check "nor did a power cut" is 0 '{.status.handoff.fallBacks}' -n edgepod-system edgepod/edgepod

start_load app.example.com
check "every node is drained" drain node1 node2 node3
expect "the rescue path answers" through 16443 get nodes
expect "and so does the app" serves app.example.com
expect "nothing is left Pending" none own get pods --field-selector status.phase=Pending -o name
check "kubectl uncordon works through the rescue path" through 16443 uncordon node1 node2 node3
expect "and it hands off again" is_whole_and_handed_off
figures_of "drain of all nodes"

start_load app.example.com
kubectl label nodes node2 node3 role=ingress >/dev/null
upgrade --set rescue.sshNode=node3,handoff.nodeSelector.role=ingress
runs_on_workers() { is_handed_off && [ "$(nodes_of cloudflare.unmango.dev/workload | paste -sd' ')" = "node2 node3" ]; }
expect "handoff.nodeSelector moves the proxies and the controllers" runs_on_workers
expect "rescue.sshNode chooses the node for SSH" ssh_reaches node3
own scale deployment edgepod-proxy-default --replicas=3 >/dev/null
for replicas in 3 1; do
  upgrade --set replicas=$replicas
  has_that_many() { [ "$(pod_count "$edge_pods") $(nodes_of "$edge_pods" | wc -l)" = "$replicas $replicas" ]; }
  expect "replicas: $replicas is obeyed" has_that_many
done
check "and so is a number of proxies that was scaled by hand" is 3 '{.spec.replicas}' -n edgepod-system deployment/edgepod-proxy-default
lost_nothing "placement and replicas set by hand"
