apiVersion: onset.dev/v1alpha1
kind: Connection
metadata: {name: bucket}
spec:
  # The Secret comes from outside Git. The Connection is Degraded until it exists.
  s3: {bucket: finance, region: eu-west-1, secretName: s3-login}
---
apiVersion: onset.dev/v1alpha1
kind: FileTrigger
metadata: {name: transactions}
spec:
  pipeline: load
  sources:
  - {name: transactions, connection: bucket, path: /transactions/*.csv}
---
apiVersion: onset.dev/v1alpha1
kind: PipelineTrigger
metadata: {name: after-load}
spec:
  pipeline: report
  upstreams: [{pipeline: load}]
---
apiVersion: onset.dev/v1alpha1
kind: Schedule
metadata: {name: nightly}
spec:
  pipeline: report
  daily: {at: "02:00"}
