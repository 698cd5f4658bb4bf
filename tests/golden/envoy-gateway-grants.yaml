# A policy of Envoy Gateway's selects only those objects of another namespace that a grant covers.
kind: Gateway
metadata: {namespace: apps, name: edge}
spec: {gatewayClassName: cloudflare, listeners: [{name: http, port: 80, protocol: HTTP}]}
---
kind: HTTPRoute
metadata: {namespace: apps, name: granted}
spec: {parentRefs: [{namespace: apps, name: edge}], hostnames: [granted.example.com], rules: [{backendRefs: [{name: a, port: 80}]}]}
---
kind: HTTPRoute
metadata: {namespace: apps, name: withheld}
spec: {parentRefs: [{namespace: apps, name: edge}], hostnames: [withheld.example.com], rules: [{backendRefs: [{name: a, port: 80}]}]}
---
kind: SecurityPolicy
metadata: {namespace: other, name: everyone}
spec: {targetSelectors: [{kind: HTTPRoute, namespaces: {from: All}}], authorization: {defaultAction: Deny}}
---
# A grant for another kind covers no route.
kind: ReferenceGrant
metadata: {namespace: apps, name: services}
spec:
  from: [{group: gateway.envoyproxy.io, kind: SecurityPolicy, namespace: other}]
  to: [{group: "", kind: Service}]
---
# A grant with a name covers that route alone.
kind: ReferenceGrant
metadata: {namespace: apps, name: one-route}
spec:
  from: [{group: gateway.envoyproxy.io, kind: SecurityPolicy, namespace: other}]
  to: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: granted}]
