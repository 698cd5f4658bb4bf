# The LAN's two ports differ only for the hostname that asks for a client certificate.
kind: Ingress
metadata: {namespace: apps, name: app, annotations: {cloudflare.unmango.dev/lan: only}}
spec:
  ingressClassName: cloudflare
  tls: [{secretName: tls}]
  defaultBackend: {service: {name: a, port: {number: 80}}}
  rules: [{host: open.example.com}, {host: strict.example.com}]
---
kind: RoutePolicy
metadata: {namespace: apps, name: strict}
spec: {targetRefs: [{kind: Ingress, name: app}], hostnames: [strict.example.com], clientCertificate: {caRef: {kind: ConfigMap, name: ca}}}
