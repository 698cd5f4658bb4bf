# shellcheck shell=bash
# Hand-off and fall-back, under steady load.
source tests/e2e/helpers.sh

proxies=edgepod-proxy-default
leader() { own get lease edgepod -o 'jsonpath={.spec.holderIdentity}'; }
led_by_controller() { [[ $(leader) = edgepod-controller-* && $(leader) != "${1:-}" ]]; }
kill_pod() { # with no chance to drain or to give up the Lease
  local pid
  for pid in $(processes "$2"); do
    if grep -qzx "EDGEPOD_POD_NAME=$1" "/proc/$pid/environ"; then kill -KILL "$pid"; fi
  done
  own delete pod "$1" --force >/dev/null 2>&1
}
kill_edge_pod() { kill_pod "$(own get pods -l app.kubernetes.io/component=edge -o 'jsonpath={.items[0].metadata.name}')" run; }
# Its successor would serve before doctor could look, so the scheduler is held meanwhile.
kill_serving_edge_pod() {
  local scheduler
  scheduler=$(pgrep --exact kube-scheduler)
  kill -STOP "$scheduler"
  kill_edge_pod
  diagnoses "the edge pod, killed $1" '^(controller: no edgepod leads|edge pod: .* is not ready)'
  kill -CONT "$scheduler"
}
# The bridge CNI enforces no NetworkPolicy, so the node's firewall stands in for one.
block() { iptables -I INPUT -i cni0 -p tcp "$@" -j DROP; }
unblock() { iptables -D INPUT -i cni0 -p tcp "$@" -j DROP; }
download() { curl -sNm60 -H 'Host: app.example.com' "http://$ip:8082/?events=$1" >"$work/download"; }
steady() { for _ in $(seq 20); do curl -fsm1 -o /dev/null -H 'Host: app.example.com' "http://$ip:8082/" || return; done; }

start_load app.example.com 10000
"$node" cni >/dev/null
expect "with a CNI, the hand-off begins" phase_is Proving
download 20 &
downloading=$!
expect "the edge pod drains" phase_is Draining
wait $downloading || true
check "a 20 s download begun before the drain completes" test "$(grep -c data: "$work/download")" = 20
expect "it is handed off" phase_is HandedOff
lossless "no CNI, CNI added, automatic hand-off"
rescue_outlasts_the_handoff
expect "the standby has no children" none pgrep --parent "$(processes run)"
expect "the controller leads" led_by_controller
check "Helm sees no drift" no_drift
check "only the edge pod is above the restricted level" test "$(
  kubectl label --dry-run=server --overwrite namespace edgepod-system pod-security.kubernetes.io/enforce=restricted 2>&1 |
    grep -cE '^Warning: edgepod-|other pod'
)" = 1

start_load app.example.com
own rollout restart deployment/$proxies >/dev/null
expect "the proxies are replaced" rolled_out $proxies
first=$(leader)
kill_pod "$first" controller
expect "another controller takes the lead" led_by_controller "$first"
kubectl -n apps create ingress second --class=cloudflare '--rule=second.example.com/*=echo:80' >/dev/null
expect "a new Ingress reaches the proxies and DNS" serves second.example.com
kubectl -n apps delete ingress second >/dev/null
upgrade --set envoy.workers=1
expect "helm upgrade reaches the proxies" is 1 '{..env[?(@.name=="EDGEPOD_ENVOY_WORKERS")].value}' -n edgepod-system deployment/$proxies
expect "and rolls them" rolled_out $proxies
lossless "rolling restart of the proxies, leader killed, helm upgrade"
check "none of it caused a fall-back" is 0 '{.status.handoff.fallBacks}' -n edgepod-system edgepod/edgepod

# The proxies stay connected to Cloudflare, and reach nothing else.
start_load app.example.com
block ! --dport 7844:7847
iptables -I FORWARD -i cni0 -j DROP
cut=$SECONDS
expect "the cut is felt" bash -c "! curl -fsm1 -o /dev/null -H 'Host: app.example.com' http://$ip:8082/"
diagnoses "the pod network" 'check .*the pod network'
expect "the edge pod takes the traffic back" steady
check "a host-network backend answers again after $((SECONDS - cut)) s" test $((SECONDS - cut)) -le 30
expect "it stays fallen back" phase_is FallenBack
unblock ! --dport 7844:7847
iptables -D FORWARD -i cni0 -j DROP
expect "after the repair it hands off again" phase_is HandedOff
expect "and doctor finds all well" is_all_well
stop_load && echo "   pod network cut and repaired: $(cat "$work/load")"

start_load app.example.com
check "edgepod handoff --back shows its progress" edgepod handoff --back --timeout 2m
expect "the other pods go" none own get pods -l cloudflare.unmango.dev/workload -o name
upgrade --set envoy.workers=2
expect "helm upgrade replaces the edge pod" rolled_out edgepod
lossless "handoff --back, upgrade of the single edge pod"

# Each phase is held for long enough to kill the edge pod in it.
start_load app.example.com
block --dport 17601
ask_for Auto
expect "a pod that cannot reach the edge pod is no proof" phase_is WaitingForNetwork
kill_serving_edge_pod "while it waits"
echo '{"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "default-deny"}, "spec": {"podSelector": {}}}' |
  kubectl -n apps apply -f - >/dev/null
block --dport 8080
unblock --dport 17601
expect "a policy that blocks the proxies stops the hand-off, and is named" waits_for "to reach apps/echo:80, as the edge pod does; let them through NetworkPolicy apps/default-deny"
check "meanwhile the edge pod serves alone" steady
policy_lists() { kubectl get --raw /metrics | awk '/^apiserver_request_total.*resource="networkpolicies".*verb="LIST"/ {sum += $NF} END {print sum + 0}'; }
seldom_lists() { local before && before=$(policy_lists) && [ "$before" -gt 0 ] && sleep 5 && [ $(($(policy_lists) - before)) -le 4 ]; }
check "and does not list the policies at every tick" seldom_lists
kill_serving_edge_pod "while proving"
expect "killed while proving, it serves again" steady
download 50 &
sleep 0.5
unblock --dport 8080
expect "and goes on to drain" phase_is Draining
kill_edge_pod
expect "killed while draining, it finishes" phase_is HandedOff
kill_edge_pod
expect "killed as a standby, it leaves the controller leading" led_by_controller
ask_for Never
expect "it returns" phase_is Returning
kill_edge_pod
expect "killed while returning, it finishes" phase_is Edge
expect "and serves" steady
stop_load && echo "   edge pod killed in each phase: $(cat "$work/load")"
check "there is still one tunnel and one record" \
  test "$(count_at_cloudflare "accounts/$account/cfd_tunnel") $(count_at_cloudflare "zones/$(zone)/dns_records")" = "1 1"

make --silent install-gateway-crds >/dev/null
kubectl wait --for=condition=Established crd --all >/dev/null
kubectl create namespace team >/dev/null
kubectl label namespace team pod-security.kubernetes.io/enforce=restricted >/dev/null
edge_ca team
kubectl -n team apply -f - >/dev/null <<YAML
apiVersion: cloudflare.unmango.dev/v1alpha1
kind: CloudflareGatewayConfig
metadata: {name: team}
spec:
  dedicated: true
  envoy: {replicas: 2, image: envoy, resources: {limits: {memory: 512Mi}}}
  template:
    spec:
      dns: {discoverZones: true}
      cloudflared:
        template:
          spec:
            template:
              spec:
                volumes: [{name: lab, configMap: {name: edge-ca}}]
                containers: [{name: cloudflared, volumeMounts: [{name: lab, mountPath: /lab}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: team}
spec:
  controllerName: cloudflare.unmango.dev/gateway-controller
  parametersRef: {group: cloudflare.unmango.dev, kind: CloudflareGatewayConfig, namespace: team, name: team}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: web}
spec: {gatewayClassName: team, listeners: [{name: http, port: 80, protocol: HTTP}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: app}
spec: {parentRefs: [{name: web}], hostnames: [team.example.org], rules: [{backendRefs: [{name: echo, port: 80}]}]}
---
apiVersion: v1
kind: Service
metadata: {name: echo}
spec: {type: ExternalName, externalName: echo.apps.svc.cluster.local}
YAML
expect "one config gets proxies of its own" is "team Proxy" '{range .status.handoff.tunnels[*]}{.namespace} {.stage}{end}' -n edgepod-system edgepod/edgepod
expect "while the rest stay in the edge pod" phase_is Edge
check "both answer" bash -c "$(declare -f visit serves); ip=$ip; serves team.example.org && serves app.example.com"
check "its fields shape them" is "2 512Mi" '{.status.readyReplicas} {..limits.memory}' -n team deployment/edgepod-proxy-web-gateway
check "one that cannot apply is reported" is FieldNotApplied '{.status.conditions[?(@.type=="FieldsApplied")].reason}' -n team cloudflaregatewayconfig/team
check "they have a disruption budget" is 1 '{.spec.maxUnavailable}' -n team poddisruptionbudget/edgepod-proxy-web-gateway
through_service() {
  local address
  address=$(kubectl -n team get service edgepod-gateway-web -o 'jsonpath={.spec.clusterIP}')
  curl -fsm2 -H 'Host: team.example.org' -H 'CF-Connecting-IP: 203.0.113.9' "http://$address/" >"$work/direct" && ! grep 203.0.113.9 "$work/direct"
}
expect "the Gateway's Service answers, and believes no visitor header" through_service
check "deleting their namespace completes" kubectl delete namespace team --timeout=120s
kubectl delete gatewayclass team --timeout=60s >/dev/null
