# A request belongs to the narrowest listener, port 80 wins a shared host, and each refusal has its own reason.
{kind: Namespace, metadata: {name: apps, labels: {team: web}}}
---
kind: Gateway
metadata: {namespace: apps, name: web}
spec:
  gatewayClassName: cloudflare
  listeners:
    - {name: other-port, port: 8080, protocol: HTTP, hostname: "*.example.com"}
    - {name: wild, port: 80, protocol: HTTP, hostname: "*.example.com", allowedRoutes: {namespaces: {from: Selector, selector: {matchLabels: {team: web}}}}}
    - {name: empty, port: 80, protocol: HTTP, hostname: empty.example.com}
    - {name: grpc, port: 81, protocol: HTTP, allowedRoutes: {kinds: [{kind: GRPCRoute}]}}
    - {name: tcp, port: 22, protocol: TCP}
---
kind: HTTPRoute
metadata: {namespace: apps, name: wild}
spec:
  parentRefs: [{name: web, sectionName: wild}]
  hostnames: [a.example.com, empty.example.com, a.example.org]
  rules: [{backendRefs: [{name: a, port: 80}]}]
---
kind: HTTPRoute
metadata: {namespace: apps, name: on-8080}
spec: {parentRefs: [{name: web, port: 8080}], hostnames: [a.example.com, b.example.com], rules: [{backendRefs: [{name: b, port: 80}]}]}
---
kind: HTTPRoute
metadata: {namespace: apps, name: refused}
spec:
  parentRefs: [{name: web, sectionName: nope}, {name: web, sectionName: grpc}, {name: web, sectionName: wild}, {name: someone-elses}]
  hostnames: [a.example.org]
  rules: [{backendRefs: [{kind: Bucket, name: x}]}]
