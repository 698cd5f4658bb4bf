kind: Gateway
metadata: {namespace: apps, name: web, annotations: {tcp.tunnel.cloudflare.unmango.dev/bd: db.example.com}}
spec:
  gatewayClassName: cloudflare
  listeners:
    - {name: http, port: 80, protocol: HTTP}
    - {name: https, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: tls}]}}
    - {name: db, port: 5432, protocol: TCP}
    - {name: dns, port: 53, protocol: UDP}
    - {name: end, port: 8443, protocol: TLS, hostname: end.example.com, tls: {certificateRefs: [{name: gone}]}}
    - {name: guarded, port: 81, protocol: HTTP, filters: {requests: [{type: ExternalAuth}]}}
---
kind: GRPCRoute
metadata: {namespace: apps, name: calls}
spec:
  parentRefs: [{name: web}]
  rules: [{backendRefs: [{name: a, port: 80}]}]
---
kind: HTTPRoute
metadata: {namespace: apps, name: pattern}
spec:
  parentRefs: [{name: web}]
  hostnames: [app.example.com]
  rules: [{matches: [{path: {type: RegularExpression, value: "/(?!admin)"}}], backendRefs: [{name: a, port: 80}]}]
---
kind: HTTPRoute
metadata: {namespace: apps, name: elsewhere}
spec: {parentRefs: [{name: other}]}
