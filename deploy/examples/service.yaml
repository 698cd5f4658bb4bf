apiVersion: v1
kind: Service
metadata:
  name: blog
  annotations:
    cloudflare.unmango.dev/hostname: blog.example.com
spec:
  type: LoadBalancer
  loadBalancerClass: cloudflare.unmango.dev/tunnel
  selector: {app: blog}
  ports: [{name: http, port: 80, targetPort: 8080}]
