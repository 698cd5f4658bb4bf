# Chart values for a site that no one visits: helm install … --values this-file
clusterName: site-7
rescue:
  apiHostname: site-7-api.example.com
  sshHostname: site-7-ssh.example.com
  allow:
    emailDomains: [example.com]
lan:
  enabled: true
healthHost: 0.0.0.0
metrics:
  podMonitor: true
  alerts: true
  dashboard: true
