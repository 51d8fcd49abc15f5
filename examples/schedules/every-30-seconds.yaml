# Every 30 seconds, never two at once, and no attempt longer than two minutes.
apiVersion: onset.dev/v1alpha1
kind: Pipeline
metadata: {name: sync}
spec:
  concurrencyPolicy: Skip
  timeout: 2m
  jobTemplate:
    spec:
      template:
        spec:
          containers:
          - name: main
            image: busybox:1
            command: [sh, -c, 'echo "Syncing at $ONSET_TIME"']
---
apiVersion: onset.dev/v1alpha1
kind: Schedule
metadata: {name: every-30-seconds}
spec:
  pipeline: sync
  cron: "0/30 * * * * ?"  # Six fields are Quartz, with seconds first.
  timeZone: America/Sao_Paulo
