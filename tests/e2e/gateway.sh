# shellcheck shell=bash
# A Gateway's own address and a UDP Service, as a WARP client reaches it.
source tests/e2e/helpers.sh

make --silent install-gateway-crds >/dev/null
openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=inner -addext subjectAltName=DNS:inner.example.com \
  -keyout "$work/inner.key" -out "$work/inner.crt" 2>/dev/null
kubectl -n apps create secret tls inner --cert="$work/inner.crt" --key="$work/inner.key" >/dev/null
own patch cloudflaretunnel default --type=merge --patch '{"spec": {"config": {"warpRouting": {"enable": true}}}}' >/dev/null
start_load app.example.com
kubectl -n apps apply -f - >/dev/null <<YAML
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: inner}
spec:
  gatewayClassName: cloudflare
  listeners: [{name: https, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: inner}]}}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: inner}
spec:
  parentRefs: [{name: inner}]
  hostnames: [inner.example.com]
  rules: [{backendRefs: [{name: echo, port: 80}]}]
YAML
expect "a Gateway with only HTTPS is programmed under WARP routing" kubectl -n apps wait --for=condition=Programmed gateway/inner --timeout=1s
inner=$(kubectl -n apps get gateway inner -o 'jsonpath={.status.addresses[0].value}')
by_warp() {
  curl -sm5 --proxy "http://$ip:8082" --connect-to "::$inner:" --cacert "$work/inner.crt" https://inner.example.com/ | grep -q '"name": "echo"'
}
expect "a WARP client reaches it, through the tunnel, at its Service's address" by_warp
check "it has no public name" answers inner.example.com 530

install -D target/tools/bin/coredns "$work/coredns/coredns"
printf '.:5353 {\n  hosts {\n    203.0.113.53 nas.home.test\n  }\n}\n' >"$work/coredns/Corefile"
"$node" _load localhost/coredns:lab "$work/coredns" /coredns >/dev/null
kubectl -n apps apply -f - >/dev/null <<YAML
apiVersion: v1
kind: Pod
metadata: {name: dns, labels: {app: dns}}
spec:
  terminationGracePeriodSeconds: 0
  containers: [{name: dns, image: localhost/coredns:lab, command: [/coredns, -conf, /Corefile]}]
---
apiVersion: v1
kind: Service
metadata: {name: dns}
spec: {selector: {app: dns}, ports: [{port: 53, targetPort: 5353, protocol: UDP}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: dns}
spec: {gatewayClassName: cloudflare, listeners: [{name: dns, port: 53, protocol: UDP}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: UDPRoute
metadata: {name: dns}
spec: {parentRefs: [{name: dns}], rules: [{backendRefs: [{name: dns, port: 53}]}]}
YAML
start_warp_client
resolves_at() { on_warp timeout 3 busybox nslookup -type=a nas.home.test "$1" | grep -F 203.0.113.53; }
does_not_resolve_at() { ! resolves_at "$1"; }
expect "a Gateway with a UDP listener is programmed" kubectl -n apps wait --for=condition=Programmed gateway/dns --timeout=1s
expect "a WARP client's DNS query is answered through a UDPRoute" resolves_at "$(kubectl -n apps get gateway dns -o 'jsonpath={.status.addresses[0].value}')"
dns=$(kubectl -n apps get service dns -o 'jsonpath={.spec.clusterIP}')
check "a Service that is not published is out of its reach" does_not_resolve_at "$dns"
kubectl -n apps annotate service dns cloudflare.unmango.dev/hostname=dns.example.com cloudflare.unmango.dev/protocol=udp >/dev/null
expect "a UDP Service that is published answers it" resolves_at "$dns"

kubectl -n apps delete gateway/inner gateway/dns udproute/dns service/dns pod/dns >/dev/null
no_routes() { [ "$(count_at_cloudflare "accounts/$(own get cloudflaretunnel default -o 'jsonpath={.status.accountTag}')/teamnet/routes")" = 0 ]; }
expect "their private routes go with them" no_routes
lossless "a Gateway's coming and going"
