# An Ingress that a Service follows is not ignored, and one of a class that none follows is.
{kind: IngressClass, metadata: {name: nginx}, spec: {controller: k8s.io/ingress-nginx}}
---
kind: Service
metadata: {namespace: apps, name: nginx, annotations: {cloudflare.unmango.dev/ingress-class: nginx}}
spec: {ports: [{port: 80}]}
---
kind: Ingress
metadata: {namespace: apps, name: followed}
spec: {ingressClassName: nginx, rules: [{host: followed.example.com}]}
---
kind: RoutePolicy
metadata: {namespace: apps, name: admin}
spec: {targetRefs: [{kind: Ingress, name: followed}], paths: [/admin], addresses: {allow: [10.0.0.0/8]}}
---
kind: Ingress
metadata: {namespace: apps, name: left}
spec: {ingressClassName: haproxy, rules: [{host: left.example.com}]}
