# Customers upload files in bursts, each into their own folder. Each customer's burst gets one Run.
#
#   kubectl create secret generic uploads-login --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=...
apiVersion: onset.dev/v1alpha1
kind: Connection
metadata: {name: uploads}
spec:
  s3: {bucket: uploads, endpoint: "https://minio.example:9000", secretName: uploads-login}
---
apiVersion: onset.dev/v1alpha1
kind: Pipeline
metadata: {name: import-uploads}
spec:
  parameters: [{name: customer}]
  maxActive: 4
  jobTemplate:
    spec:
      template:
        spec:
          containers:
          - name: main
            image: busybox:1
            command: [sh, -c, 'echo "Importing for $customer:"; cat /onset/files/uploads/incoming/"$customer"/*']
---
apiVersion: onset.dev/v1alpha1
kind: FileTrigger
metadata: {name: customer-uploads}
spec:
  pipeline: import-uploads
  sources:
  - name: uploads
    connection: uploads
    path: /incoming/*/*
    regex: '^/incoming/(?P<customer>[^/]+)/'
    download: true
  batch: {quiet: 30s, maxFiles: 100, maxWait: 10m, key: [customer]}
  parameters:
  - {name: customer, from: file.groups.customer}
