# With `from`, the interval restarts each day, so it stays on even hours when the clocks change.
apiVersion: onset.dev/v1alpha1
kind: Schedule
metadata: {name: every-2-hours}
spec:
  pipeline: hello
  interval: {every: 2h, from: "00:00"}
  timeZone: Europe/Berlin
