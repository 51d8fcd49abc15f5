# A bank puts a day's files under its SFTP home, and then a .done file. One Run loads the whole set, and the files then
# move to an archive. If a set fails, the bank sends the corrected file and the marker again.
#
#   kubectl create secret generic bank-login --from-file=ssh-privatekey=id_ed25519
apiVersion: onset.dev/v1alpha1
kind: Connection
metadata: {name: bank-sftp}
spec:
  sftp:
    host: sftp.bank.example
    username: feed
    secretName: bank-login
    hostKeys: []  # `kubectl get connection bank-sftp` shows the server's fingerprint. Confirm it, then add it here.
---
apiVersion: onset.dev/v1alpha1
kind: Pipeline
metadata: {name: load-statements}
spec:
  parameters: [{name: day}]
  jobTemplate:
    spec:
      template:
        spec:
          containers:
          - name: main
            image: busybox:1
            command:
            - sh
            - -c
            - |
              cd "${triggerfile%/*}"
              if grep -vE '^[0-9]+,-?[0-9.]+$' *.csv; then echo "Bad rows"; exit 1; fi
              echo "Loading $day:"; cat *.csv
---
apiVersion: onset.dev/v1alpha1
kind: Pipeline
metadata: {name: chase-the-bank}
spec:
  parameters: [{name: day}]
  jobTemplate:
    spec:
      template:
        spec:
          containers:
          - name: main
            image: busybox:1
            command: [sh, -c, 'echo "The statements of $day have not been loaded"']
---
apiVersion: onset.dev/v1alpha1
kind: FileTrigger
metadata: {name: bank-delivery}
spec:
  pipeline: load-statements
  sources:
  - name: delivery
    connection: bank-sftp
    path: "~/outbound/*.done"
    regex: '_(?P<day>\d{8})'
    covers: ["*_$(day).csv"]
    afterSuccess: {moveTo: "~/archive/$(day)/"}
  parameters:
  - {name: day, from: file.groups.day}
  timeZone: Europe/Berlin
  overdue:
    cron: "0 7 * * MON-FRI"
    within: 12h
    exclude: {holidays: [DE]}
    where: [{name: day, from: time, format: "%Y%m%d"}]  # A correction of an earlier day doesn't count.
    pipeline: chase-the-bank
