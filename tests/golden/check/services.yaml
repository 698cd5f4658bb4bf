kind: CloudflareTunnel
metadata: {namespace: apps, name: own}
spec: {dns: {discoverZones: true}}
---
kind: Service
metadata:
  namespace: apps
  name: ours
  annotations:
    cloudflare.unmango.dev/hostname: ours.example.com
    cloudflare.unmango.dev/protocol: rdp
    cloudflare.unmango.dev/tunnel: own
spec: {ports: [{port: 8000}]}
---
kind: Service
metadata:
  namespace: apps
  name: adyanths
  annotations:
    cfargotunnel.com/fqdn: adyanths.example.com
    cfargotunnel.com/proto: smb
    cfargotunnel.com/tunnel: own
spec: {ports: [{port: 8000}]}
---
kind: Service
metadata:
  namespace: apps
  name: elsewhere
  annotations: {cfargotunnel.com/fqdn: nas.example.com, cfargotunnel.com/target: "ssh://192.0.2.7:22"}
spec: {ports: [{port: 80}]}
---
kind: Service
metadata:
  namespace: apps
  name: balanced
  annotations: {cloudflare.unmango.dev/hostname: shop.example.com, cloudflare.unmango.dev/load-balancer: "true"}
spec: {ports: [{port: 80}]}
---
kind: Service
metadata: {namespace: apps, name: plain, annotations: {cloudflare.unmango.dev/hostname: plain.example.com}}
spec: {ports: [{port: 80}]}
---
kind: CloudflareLoadBalancer
metadata: {namespace: team, name: grab}
spec: {hostname: plain.example.com}
