# shellcheck shell=bash
# A Gateway's own address, as a WARP client reaches it.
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
kubectl -n apps delete gateway inner >/dev/null
no_routes() { [ "$(count_at_cloudflare "accounts/$(own get cloudflaretunnel default -o 'jsonpath={.status.accountTag}')/teamnet/routes")" = 0 ]; }
expect "its private route goes with it" no_routes
lossless "a Gateway's coming and going"
