# shellcheck shell=bash
# shellcheck disable=SC2034 # the parts that source this use its variables
# What the parts of the end-to-end runs share.

# The stand-in's address, in brackets if it is IPv6.
ip=${STAND_IN:-192.0.2.10}
token="lab-token-with-every-permission-0123456789"
account=0123456789abcdef0123456789abcdef
work=${CLUSTER_STATE:-$NODE_STATE}/e2e
image=localhost/edgepod:$(sed -n 's/^appVersion: //p' charts/edgepod/Chart.yaml)
passed=${passed:-0}
node=tests/lab/node
lab=${lab:?}
mkdir -p "$work"

pass() { echo "ok ($SECONDS s): $1" && passed=$((passed + 1)); }

fail() {
  echo "FAILED: $1" >&2
  cat "$work/doctor" >&2 || true
  kubectl get pods,edgepods,cloudflaretunnels,cloudflareds,dnsrecords -A -o wide >&2 || true
  kubectl get events -A --field-selector type=Warning >&2 || true
  kubectl -n edgepod-system logs -l app.kubernetes.io/name=edgepod --prefix --tail=200 | grep -v '"child"' | tail -40 >&2 || true
  echo "e2e: $passed passed, 1 failed"
  exit 1
}

# expect DESCRIPTION COMMAND...: passes once the command succeeds.
expect() {
  local description=$1 deadline=$((SECONDS + 180))
  shift
  until "$@" >/dev/null 2>&1; do
    [ $SECONDS -lt $deadline ] || fail "$description"
    sleep 0.3
  done
  pass "$description"
}

check() { if "${@:2}"; then pass "$1"; else fail "$1"; fi; }
visit() { curl -sm20 -H "Host: $1" "http://$ip:8082${2:-/}"; }
serves() { visit "$@" | grep -q '"name": "echo"'; }
answers() { [ "$(curl -sm20 -o /dev/null -w '%{http_code}' -H "Host: $1" "http://$ip:8082/")" = "$2" ]; }
is() { [ "$(kubectl get "${@:3}" -o "jsonpath=$2")" = "$1" ]; }
edge_pod_is() { is "$1" "{.items[0].$2}" -n edgepod-system pods -l app.kubernetes.io/component=edge; }
says() { kubectl -n edgepod-system logs deployment/edgepod | grep -F "$1" >/dev/null; }
at_cloudflare() { curl -fsS -H "Authorization: Bearer $token" "http://$ip:8081/client/v4/$1"; }
zone() { at_cloudflare 'zones?name=example.com' | grep -o '"id":"[0-9a-f]*","meta"' | cut -d'"' -f4; }
records() { at_cloudflare "zones/$(zone)/dns_records"; }
count_at_cloudflare() { at_cloudflare "$1" | grep -o '"total_count":[0-9]*' | cut -d: -f2; }
own() { kubectl -n edgepod-system "$@"; }
edgepod() { EDGEPOD_VISIT_AT=$ip:8082 SSL_CERT_FILE=$work/edge-ca.crt target/rootfs/usr/local/bin/edgepod "$@"; }
# Run from outside the pods, so that it asks them by exec. Nothing may be unknown, and nothing a warning.
is_all_well() { edgepod doctor app.example.com >"$work/doctor" && edgepod doctor >>"$work/doctor" && ! grep -qE '^(warning|unknown (pod|Envoy|cloudflared|app))' "$work/doctor"; }
# diagnoses DESCRIPTION PATTERN: at the first asking, and within 15 s, doctor fails with a cause that matches.
diagnoses() {
  local began=$SECONDS
  if edgepod doctor >"$work/doctor" 2>/dev/null || ! tail -1 "$work/doctor" | grep -qE "$2"; then fail "doctor names $1"; fi
  check "doctor names $1 in $((SECONDS - began)) s" test $((SECONDS - began)) -le 15
}
# processes COMMAND: the ids of the containers' edgepods that run it.
processes() { pgrep --full --exact "edgepod $1" || true; }
none() { [ -z "$("$@")" ]; }
phase_is() { is "$1" '{.status.handoff.phase}' -n edgepod-system edgepod/edgepod; }
waits_for() { own get edgepod edgepod -o 'jsonpath={.status.handoff.waitingFor}' | grep -F "$1"; }
ask_for() { own patch edgepod edgepod --type=merge --patch "{\"spec\": {\"handoff\": \"$1\"}}" >/dev/null; }
upgrade() { helm upgrade edgepod charts/edgepod --namespace edgepod-system --reuse-values "$@" >/dev/null; }
no_drift() { helm get manifest edgepod --namespace edgepod-system | kubectl diff --server-side --force-conflicts --field-manager=check -f -; }
# Also waits for the old pods to have gone.
rolled_out() { own rollout status "deployment/$1" --timeout=1s && none own get pods -o 'jsonpath={..deletionTimestamp}'; }

# start_load HOST [AT_LEAST]
start_load() {
  "$lab" load "$ip:8082" "$1" "${2:-500}" >"$work/load" &
  load=$!
  sleep 0.5
}
stop_load() { kill "$load" && wait "$load"; }
lossless() { stop_load && check "$1: $(cat "$work/load")" grep -q ' 0 failed' "$work/load"; }

edge_addresses=$ip:7844,$ip:7845,$ip:7846,$ip:7847
lab_env="[{name: TUNNEL_EDGE, value: '$edge_addresses'}, {name: TUNNEL_CACERT, value: /lab/ca.crt}, {name: TUNNEL_NO_PRECHECKS, value: 'true'}]"
edge_ca() { kubectl -n "$1" create configmap edge-ca --from-file=ca.crt="$work/edge-ca.crt" >/dev/null; }
give_token() { echo "$token" | own create secret generic cloudflare --from-file=CLOUDFLARE_API_TOKEN=/dev/stdin >/dev/null; }

# The values that point edgepod and cloudflared at the stand-in, and change nothing else.
stand_in_values() {
  cat <<YAML
cloudflare: {apiUrl: "http://$ip:8081/client/v4"}
extraEnv: ${lab_env%]}, {name: SSL_CERT_FILE, value: /lab/ca.crt}, {name: EDGEPOD_VISIT_AT, value: '$ip:8082'}]
extraVolumes: [{name: lab, configMap: {name: edge-ca}}]
extraVolumeMounts: [{name: lab, mountPath: /lab}]
YAML
}

# The sample app's image is the lab's own program, with what it loads.
make_echo_files() {
  image/rootfs "$work/echo" "$lab" /dev/null /dev/null
  mv "$work/echo/usr/local/bin/edgepod" "$work/echo/lab"
}

make_service_token() {
  curl -fsS -H "Authorization: Bearer $token" --json '{"name": "laptop"}' \
    "http://$ip:8081/client/v4/accounts/$account/access/service_tokens" >"$work/service-token"
}
of_token() { grep -o "\"$1\":\"[^\"]*\"" "$work/service-token" | cut -d'"' -f4; }
with_service_token() { TUNNEL_SERVICE_TOKEN_ID=$(of_token client_id) TUNNEL_SERVICE_TOKEN_SECRET=$(of_token client_secret) "$@"; }

# laptop HOST PORT: runs `cloudflared access`, which leads from that local port to the hostname.
laptop() {
  HOME=$work target/tools/bin/cloudflared access tcp --hostname "$1" --url "127.0.0.1:$2" \
    --connect-to "$1:8082:$ip" >"$work/access-$2.log" 2>&1 &
  laptops+=($!)
}
# through PORT ARGUMENT...: kubectl, by the laptop at that port.
through() { kubectl --kubeconfig "$work/kubeconfig-$1" --request-timeout=3s "${@:2}"; }

# A machine beside the node, which reaches the cluster's Services only by WARP. `on_warp COMMAND...` runs there.
start_warp_client() {
  ip netns add warp
  ip link add warp type veth peer name eth0 netns warp
  ip address add 198.51.100.1/24 dev warp
  ip link set warp up
  on_warp ip address add 198.51.100.2/24 dev eth0
  on_warp ip link set eth0 up
  on_warp ip link set lo up
  on_warp ip route add "$ip" via 198.51.100.1
  on_warp ip route add local 10.96.0.0/16 dev lo
  # shellcheck disable=SC2016 # the variable is the template's
  local ports='{{$ip := .spec.clusterIP}}{{range .spec.ports}}{{.protocol}} {{$ip}}:{{.port}}{{"\n"}}{{end}}'
  kubectl get services --all-namespaces --watch -o "go-template=$ports" | on_warp "$lab" warp "$ip:8082" &
}
on_warp() { nsenter --net=/run/netns/warp "$@"; }
