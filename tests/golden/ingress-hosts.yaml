# A host inherits the rules of wider hosts, a wildcard covers one label, and of equal paths the older wins.
kind: Ingress
metadata: {namespace: apps, name: newer, creationTimestamp: "2026-02-01T00:00:00Z"}
spec:
  ingressClassName: cloudflare
  defaultBackend: {service: {name: b, port: {number: 80}}}
  rules:
    - {host: api.example.com, http: {paths: [{path: /v1, pathType: Prefix, backend: {service: {name: b, port: {number: 80}}}}]}}
    - {host: deep.api.example.com, http: {paths: [{path: /x*, pathType: ImplementationSpecific, backend: {resource: {kind: Bucket, name: x}}}]}}
---
kind: Ingress
metadata: {namespace: apps, name: older, creationTimestamp: "2026-01-01T00:00:00Z"}
spec:
  ingressClassName: cloudflare
  rules:
    - {host: api.example.com, http: {paths: [{path: /v1/, pathType: Prefix, backend: {service: {name: a, port: {number: 80}}}}]}}
    - {host: "*.example.com", http: {paths: [{path: /wild, pathType: Exact, backend: {service: {name: a, port: {number: 80}}}}]}}
    - {http: {paths: [{path: /any, pathType: Prefix, backend: {service: {name: a, port: {number: 80}}}}]}}
