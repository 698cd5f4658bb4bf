# shellcheck shell=bash
# The rescue path and the LAN path, on the node with no CNI. They stay on into the hand-off.
source tests/e2e/helpers.sh

make_service_token
upgrade --set "rescue.apiHostname=api.example.com,rescue.allow.serviceTokens={$(of_token id)},lan.enabled=true"
expect "the rescue hostname has its Access application" own wait --for=condition=Ready cloudflareaccesspolicy/rescue --timeout=1s
expect "and the old pod has gone" rolled_out edgepod

with_service_token laptop api.example.com 16443
laptop api.example.com 16444
for port in 16443 16444; do edgepod kubeconfig --local-port $port >"$work/kubeconfig-$port"; done
refused() { ! through "$@" >/dev/null 2>&1; }
in_pod() { kubectl --kubeconfig "$work/kubeconfig-16443" -n edgepod-system exec deployment/edgepod -- edgepod "$@"; }
shows() { in_pod "$1" | grep -E "$2" >/dev/null; }
on_lan() { curl -sm5 -H 'Host: app.example.com' "http://$ip:18080/" | grep -q '"name": "echo"'; }

expect "kubectl get works through the rescue hostname" through 16443 get node node
expect "so does kubectl exec, and doctor finds nothing wrong" shows doctor '^Nothing is wrong'
check "status works by kubectl exec" shows status '^api.example.com +ok +ok +edgepod-system/rescue +[1-4] +ok +ok +1 '
check "without Access credentials, get fails" refused 16444 get --raw /version
check "and so does exec" refused 16444 -n edgepod-system exec deployment/edgepod -- edgepod --version
check "the LAN path serves" on_lan
check "all with the node NotReady" is False '{.status.conditions[?(@.type=="Ready")].status}' node/node

rescue_outlasts_the_handoff() {
  check "the rescue tunnel is not handed off" is default '{.status.handoff.tunnels[*].name}' -n edgepod-system edgepod/edgepod
  check "the standby keeps Envoy and one cloudflared" test "$(pgrep --count --parent "$(processes run)")" = 2
  check "which serve the LAN" on_lan
  expect "and the rescue path" shows doctor '^Nothing is wrong'
  kill "${laptops[@]}"
  upgrade --set rescue.apiHostname=,lan.enabled=false
  expect "turned off, the rescue tunnel goes" none own get cloudflaretunnel rescue --ignore-not-found -o name
  expect "the edge pod takes that" rolled_out edgepod
  expect "and so does the controller" rolled_out edgepod-controller
}
