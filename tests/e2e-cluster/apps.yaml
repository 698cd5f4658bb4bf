# The app of the cluster tests.
apiVersion: v1
kind: Namespace
metadata: {name: apps}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: on-host, namespace: apps}
spec:
  selector: {matchLabels: {network: host}}
  template:
    metadata: {labels: {app: echo, network: host}}
    spec:
      hostNetwork: true
      tolerations: [{operator: Exists}]
      containers:
        - name: echo
          image: lab.test/echo:1
          command: [/lab, echo, "[::]:8080"]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: in-pods, namespace: apps}
spec:
  selector: {matchLabels: {network: pod}}
  template:
    metadata: {labels: {app: echo, network: pod}}
    spec:
      tolerations: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
      containers:
        - name: echo
          image: lab.test/echo:1
          command: [/lab, echo, "[::]:8080"]
---
apiVersion: v1
kind: Service
metadata: {name: echo, namespace: apps}
spec:
  ipFamilyPolicy: PreferDualStack
  selector: {app: echo}
  ports: [{port: 80, targetPort: 8080}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: app, namespace: apps}
spec:
  ingressClassName: cloudflare
  rules:
    - host: app.example.com
      http:
        paths: [{path: /, pathType: Prefix, backend: {service: {name: echo, port: {number: 80}}}}]
