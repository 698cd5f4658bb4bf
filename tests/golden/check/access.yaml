kind: CloudflareAccessPolicy
metadata: {namespace: apps, name: staff}
spec:
  targetRefs: [{kind: Ingress, name: admin}, {kind: Service, name: shell}]
  allow: {emailDomains: [example.com]}
---
kind: Ingress
metadata: {namespace: apps, name: admin}
spec:
  ingressClassName: cloudflare
  rules: [{host: admin.example.com, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: shell, port: {number: 80}}}}]}}]
---
kind: Service
metadata: {namespace: apps, name: shell, annotations: {cloudflare.unmango.dev/hostname: "ssh.example.com:22"}}
spec: {ports: [{name: http, port: 80}, {name: ssh, port: 22}]}
---
kind: Service
metadata:
  namespace: apps
  name: forgotten
  annotations: {cloudflare.unmango.dev/hostname: forgotten.example.com, cloudflare.unmango.dev/access: required}
spec: {ports: [{port: 22}]}
