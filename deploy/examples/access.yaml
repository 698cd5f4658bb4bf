# The policy comes first, and the annotation keeps the Ingress closed whenever it is missing.
apiVersion: cloudflare.unmango.dev/v1alpha1
kind: CloudflareAccessPolicy
metadata:
  name: admin
spec:
  targetRefs:
    - {kind: Ingress, name: admin}
  allow:
    emails: [owner@example.com]
    emailDomains: [example.org]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: admin
  annotations:
    cloudflare.unmango.dev/access: required
spec:
  ingressClassName: cloudflare
  rules:
    - host: admin.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
