# A guard on the following Service holds for the owner and for a sharer, and closes neither.
{kind: IngressClass, metadata: {name: nginx}, spec: {controller: k8s.io/ingress-nginx}}
---
kind: Service
metadata: {namespace: edgepod-system, name: nginx, annotations: {cloudflare.unmango.dev/ingress-class: nginx}}
spec: {ports: [{port: 80}]}
---
kind: RoutePolicy
metadata: {namespace: edgepod-system, name: office}
spec: {targetRefs: [{kind: Service, name: nginx}], addresses: {allow: [10.0.0.0/8]}}
---
kind: Ingress
metadata: {namespace: apps, name: owner}
spec: {ingressClassName: nginx, rules: [{host: shared.example.com}]}
---
kind: Ingress
metadata: {namespace: other, name: sharer, creationTimestamp: '2030-01-01T00:00:00Z'}
spec: {ingressClassName: nginx, rules: [{host: shared.example.com}]}
