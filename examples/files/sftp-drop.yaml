# A partner puts one file a day on their SFTP server. Onset downloads it, so the Job needs no SFTP client.
#
#   kubectl create secret generic partner-login --from-file=ssh-privatekey=id_ed25519
apiVersion: onset.dev/v1alpha1
kind: Connection
metadata: {name: partner}
spec:
  sftp:
    host: sftp.partner.example
    username: feed
    secretName: partner-login
    hostKeys: []  # `kubectl get connection partner` shows the server's fingerprint. Confirm it, then add it here.
---
apiVersion: onset.dev/v1alpha1
kind: Pipeline
metadata: {name: import-orders}
spec:
  parameters: [{name: day}]
  retries: 2
  jobTemplate:
    spec:
      template:
        spec:
          containers:
          - name: main
            image: busybox:1
            command: [sh, -c, 'echo "Orders of $day:"; cat "$triggerfile"']
---
apiVersion: onset.dev/v1alpha1
kind: FileTrigger
metadata: {name: partner-orders}
spec:
  pipeline: import-orders
  sources:
  - name: orders
    connection: partner
    path: /outbox/orders_*.csv
    regex: '_(?P<day>\d{8})\.csv$'
  parameters:
  - {name: day, from: file.groups.day}
  poll: {interval: 10m, maxInterval: 30m, mode: Reschedule}  # No pod and no login between polls.
  timeZone: Europe/London
  overdue: {cron: "0 9 * * MON-FRI", within: 12h}
