# With `from`, the steps begin anew each day, so they stay on even hours when the clocks change.
apiVersion: onset.dev/v1alpha1
kind: Schedule
metadata: {name: every-2-hours}
spec:
  pipeline: hello
  interval: {every: 2h, from: "00:00"}
  timeZone: Europe/Berlin
