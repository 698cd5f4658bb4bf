# A tenant's tunnel that feeds Envoy runs on the node's network, so its hand-written rules are left out.
kind: CloudflareTunnel
metadata: {namespace: apps, name: shared}
spec:
  dns: {discoverZones: true}
  config: {ingress: [{hostname: kubelet.example.com, service: "http://127.0.0.1:10248"}]}
status: {id: two, originPorts: {http: 17611}}
---
{kind: Secret, metadata: {namespace: edgepod-system, name: tunnel-3fc4ccfe745870e2}, data: {token: dG9rZW4=}}
---
{kind: CloudflareGatewayConfig, metadata: {namespace: apps, name: shared}, spec: {tunnelRef: {namespace: apps, name: shared}}}
---
kind: GatewayClass
metadata: {name: shared}
spec:
  controllerName: cloudflare.unmango.dev/gateway-controller
  parametersRef: {group: cloudflare.unmango.dev, kind: CloudflareGatewayConfig, namespace: apps, name: shared}
---
kind: Gateway
metadata: {namespace: apps, name: web}
spec: {gatewayClassName: shared, listeners: [{name: http, port: 80, protocol: HTTP, hostname: a.example.com}]}
