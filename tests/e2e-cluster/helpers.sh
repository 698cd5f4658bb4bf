# shellcheck shell=bash
# shellcheck disable=SC2034 # the parts that source this use its variables
# What the parts share. They run in the world's network, beside the stand-in, as an admin's laptop would.
source tests/e2e/helpers.sh

cluster=tests/lab/kubeadm-cluster
edge_pods='app.kubernetes.io/component in (edge,spare)'
# No request may fail later than this after a power cut.
longest_outage_ms=15000

end_background_jobs() { jobs -p | xargs --no-run-if-empty kill 2>/dev/null || true; }
node_numbers() { kubectl get nodes -o name | sed 's|node/node||'; }
import_on() { for number in "${@:2}"; do $cluster import "$number" "$1"; done; }
import_everywhere() {
  local numbers
  mapfile -t numbers < <(node_numbers)
  import_on "$1" "${numbers[@]}"
}

start_stand_in() {
  "$lab" stand-in "$work" "${ip//[][]/}" >"$work/stand-in.log" 2>&1 &
  stand_in=$!
  stand_in_values >"$work/values.yaml"
  expect "the stand-in is up" at_cloudflare zones
}

# publish_app FILE: the app has a backend on every node. With a CNI, each node gets a second.
publish_app() {
  make_echo_files
  $cluster load lab.test/echo:1 "$work/echo"
  kubectl apply -f "$1" >/dev/null
}

start_world() {
  start_stand_in
  publish_app tests/e2e-cluster/apps.yaml
  kubectl apply -f tests/e2e-cluster/mock-sshd.yaml >/dev/null
}

# install_chart CHART [ARGUMENT...]
install_chart() {
  helm install edgepod "$1" --namespace edgepod-system --create-namespace --values "$work/values.yaml" "${@:2}" >/dev/null
  edge_ca edgepod-system
  give_token
}

# nodes_of SELECTOR: the nodes with a ready pod of ours that is not leaving, one a line.
nodes_of() {
  # shellcheck disable=SC2016 # the variable is the template's
  own get pods -l "$1" -o go-template='{{range .items}}{{if not .metadata.deletionTimestamp}}{{$node := .spec.nodeName}}
    {{- range .status.conditions}}{{if and (eq .type "Ready") (eq .status "True")}}{{$node}}{{"\n"}}{{end}}{{end}}
    {{- end}}{{end}}' | sort -u
}
is_on_two_nodes() { [ "$(nodes_of "$1" | wc -l)" = 2 ]; }
pod_count() { own get pods -l "$1" -o name | wc -l; }
is_a_pair() { is_on_two_nodes "$1" && [ "$(pod_count "$1")" = 2 ]; }
is_handed_off() {
  phase_is HandedOff && is_a_pair app.kubernetes.io/component=proxy && is_a_pair app.kubernetes.io/component=controller
}
doctor_says() { { edgepod doctor 2>&1 || true; } | grep -E "$1" >/dev/null; }

# keep_figure WHAT FIGURE: for the end of the run.
keep_figure() { printf '%-62s %s\n' "$1" "$2" >>"$FIGURES"; }

# Stops the load, and keeps its figures.
figures_of() {
  stop_load
  keep_figure "$1" "$(cat "$work/load")"
}
lost_nothing() {
  figures_of "$1"
  check "$1: $(cat "$work/load")" grep -q ' 0 failed' "$work/load"
}

cut_power() {
  kill -USR1 "$load"
  $cluster off "$1"
}
recovered_in_time() {
  local lasted
  figures_of "$1"
  lasted=$(sed -n 's/.*none failed after \([0-9]*\) ms/\1/p' "$work/load")
  check "$1: $(cat "$work/load")" test "$lasted" -le $longest_outage_ms
}

# echoes_at ADDRESS HOST [COMMAND...]: asks at that address itself, and not through Cloudflare.
echoes_at() { "${@:3}" curl -fsm3 -H "Host: $2" "http://$1/" | grep -q '"name": "echo"'; }

publish_gateway() {
  make --silent install-gateway-crds >/dev/null
  kubectl wait --for=condition=Established crd --all >/dev/null
  kubectl -n apps apply -f - >/dev/null <<YAML
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: web}
spec: {gatewayClassName: cloudflare, listeners: [{name: http, port: 80, protocol: HTTP}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: web}
spec: {parentRefs: [{name: web}], hostnames: [web.example.com], rules: [{backendRefs: [{name: echo, port: 80}]}]}
YAML
}

# gateway_answers_at INDEX: at that one of its Service's cluster IPs, as seen from a node.
gateway_answers_at() {
  local address
  address=$(own get services -l app.kubernetes.io/component=proxy -o "jsonpath={.items[0].spec.clusterIPs[$1]}")
  [[ $address != *:* ]] || address="[$address]"
  echoes_at "$address" web.example.com $cluster in 1
}
