# Spark writes many parts and then an empty _SUCCESS file. Watching only that file starts one load per finished export.
#
#   kubectl create secret generic lake-login --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=...
apiVersion: onset.dev/v1alpha1
kind: Connection
metadata: {name: lake}
spec:
  s3: {bucket: lake, region: eu-west-1, secretName: lake-login}
---
apiVersion: onset.dev/v1alpha1
kind: Pipeline
metadata: {name: load-export}
spec:
  parameters: [{name: directory}]
  jobTemplate:
    spec:
      template:
        spec:
          containers:
          - name: main
            image: busybox:1
            command: [sh, -c, 'echo "Loading the parts in $directory"']
---
apiVersion: onset.dev/v1alpha1
kind: FileTrigger
metadata: {name: spark-export}
spec:
  pipeline: load-export
  sources:
  - {name: export, connection: lake, path: /exports/*/_SUCCESS}
  parameters:
  - {name: directory, from: file.directory}
