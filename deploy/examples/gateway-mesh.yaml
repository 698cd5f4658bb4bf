# A backend that takes only mTLS. The Secrets mesh-ca and mesh-client come from the mesh's own CA.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: mesh
spec:
  gatewayClassName: cloudflare
  tls:
    backend:
      clientCertificateRef: {name: mesh-client}
  listeners:
    - {name: http, port: 80, protocol: HTTP}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: orders
spec:
  parentRefs: [{name: mesh}]
  hostnames: [orders.example.com]
  rules:
    - backendRefs: [{name: orders, port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: BackendTLSPolicy
metadata:
  name: orders
spec:
  targetRefs: [{group: "", kind: Service, name: orders}]
  validation:
    hostname: orders.default.svc
    caCertificateRefs: [{group: "", kind: Secret, name: mesh-ca}]
    subjectAltNames: [{type: URI, uri: "spiffe://cluster.local/ns/default/sa/orders"}]
