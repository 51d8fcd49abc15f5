# Runs when the body of a page changes. Headers alone don't count as a change.
apiVersion: onset.dev/v1alpha1
kind: Connection
metadata: {name: bank}
spec:
  http: {url: "https://rates.example"}
---
apiVersion: onset.dev/v1alpha1
kind: Pipeline
metadata: {name: update-rates}
spec:
  concurrencyPolicy: Replace  # Only the newest rates matter.
  jobTemplate:
    spec:
      template:
        spec:
          containers:
          - name: main
            image: busybox:1
            command: [sh, -c, 'cat "$triggerfile"']
---
apiVersion: onset.dev/v1alpha1
kind: FileTrigger
metadata: {name: rates-page}
spec:
  pipeline: update-rates
  sources:
  - {name: rates, connection: bank, path: /daily/rates.xml}
  existingFiles: Process
  poll: {interval: 5m, backoff: false}
