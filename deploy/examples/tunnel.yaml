# Hand-written rules, run by cloudflared in pods of its own. Those pods need a pod network.
apiVersion: cloudflare.unmango.dev/v1alpha1
kind: CloudflareTunnel
metadata:
  name: office
spec:
  dns:
    discoverZones: true
  config:
    ingress:
      - hostname: ssh.example.com
        service: ssh://bastion.default.svc:22
  cloudflared:
    template:
      spec:
        kind: Deployment
        replicas: 2
