{kind: EdgePod, metadata: {namespace: edgepod-system, name: edgepod}, spec: {}}
---
{kind: IngressClass, metadata: {name: cloudflare}, spec: {controller: cloudflare.unmango.dev/ingress-controller}}
---
{kind: GatewayClass, metadata: {name: cloudflare}, spec: {controllerName: cloudflare.unmango.dev/gateway-controller}}
---
kind: CloudflareTunnel
metadata: {namespace: edgepod-system, name: default}
spec: {dns: {discoverZones: true}}
status: {id: one, originPorts: {http: 17610}}
---
{kind: Secret, metadata: {namespace: edgepod-system, name: tunnel-7692c3ad3540bb80}, data: {token: dG9rZW4=}}
---
{kind: Service, metadata: {namespace: apps, name: a}, spec: {ports: [{port: 80}]}}
---
{kind: Service, metadata: {namespace: apps, name: b}, spec: {ports: [{port: 80}]}}
