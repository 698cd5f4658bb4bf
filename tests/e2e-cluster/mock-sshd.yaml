# A stand-in for each node's sshd, which tells which node it is.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: mock-sshd, namespace: apps}
spec:
  selector: {matchLabels: {app: mock-sshd}}
  template:
    metadata: {labels: {app: mock-sshd}}
    spec:
      hostNetwork: true
      tolerations: [{operator: Exists}]
      containers:
        - name: ssh
          image: lab.test/pause:3.10.1
          command: [/busybox, httpd, -f, -p, "22", -h, /etc]
