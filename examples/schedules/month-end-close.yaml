# On the last day of each month that the New York Stock Exchange is open.
apiVersion: onset.dev/v1alpha1
kind: Pipeline
metadata: {name: close}
spec:
  parameters:
  - {name: month, description: "The month to close, such as 2027-05"}
  retries: 2
  jobTemplate:
    spec:
      template:
        spec:
          containers:
          - name: main
            image: busybox:1
            command: [echo, "Closing $(month)"]
---
apiVersion: onset.dev/v1alpha1
kind: Schedule
metadata: {name: month-end-close}
spec:
  pipeline: close
  monthly: {businessDay: -1, at: "18:00"}
  exclude: {holidays: [XNYS]}
  timeZone: America/New_York
  parameters:
  - {name: month, from: time, format: "%Y-%m"}
