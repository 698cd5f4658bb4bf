# A dual-stack Service is dialled in its first family, by port name, and only where it is ready.
kind: Service
metadata: {namespace: apps, name: dual}
spec: {ipFamilies: [IPv6, IPv4], ports: [{name: dns, port: 80, protocol: UDP}, {name: web, port: 80}]}
---
kind: EndpointSlice
metadata: {namespace: apps, name: four, labels: {kubernetes.io/service-name: dual}}
addressType: IPv4
ports: [{name: web, port: 8080}]
endpoints: [{addresses: [10.0.0.1]}]
---
kind: EndpointSlice
metadata: {namespace: apps, name: six, labels: {kubernetes.io/service-name: dual}}
addressType: IPv6
ports: [{name: dns, port: 53}, {name: web, port: 8080}]
endpoints:
  - {addresses: ["fd00::1"]}
  - {addresses: ["fd00::2"], conditions: {ready: false}}
  - {addresses: ["fd00::3"], conditions: {ready: false, serving: true, terminating: true}}
---
kind: Ingress
metadata: {namespace: apps, name: web}
spec: {ingressClassName: cloudflare, defaultBackend: {service: {name: dual, port: {name: web}}}}
