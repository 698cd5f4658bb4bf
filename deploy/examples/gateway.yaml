# Needs the Gateway API's CRDs. Cloudflare ends the visitor's TLS, so the listener is HTTP.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: public
spec:
  gatewayClassName: cloudflare
  listeners:
    - name: http
      protocol: HTTP
      port: 80
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: shop
spec:
  parentRefs:
    - name: public
  hostnames: [shop.example.com]
  rules:
    - backendRefs:
        - name: web
          port: 80
