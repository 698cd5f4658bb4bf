apiVersion: cloudflare.unmango.dev/v1alpha1
kind: DnsRecord
metadata:
  name: spf
spec:
  record:
    txtRecord:
      name: example.com
      content: v=spf1 -all
