# Change the addresses to yours, and make the two Secrets:
#
#   kubectl create secret generic lake-login --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=...
#   kubectl create secret generic bank-login --from-literal=password=...
apiVersion: onset.dev/v1alpha1
kind: Connection
metadata: {name: lake}
spec:
  s3: {bucket: lake, endpoint: "https://minio.example:9000", secretName: lake-login}
---
apiVersion: onset.dev/v1alpha1
kind: Connection
metadata: {name: bank}
spec:
  sftp:
    host: sftp.bank.example
    username: feed
    secretName: bank-login
    hostKeys: []  # `kubectl get connection bank` shows the server's fingerprint. Confirm it, then add it here.
