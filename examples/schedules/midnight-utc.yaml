# timeZone is UTC unless you say otherwise.
apiVersion: onset.dev/v1alpha1
kind: Schedule
metadata: {name: midnight-utc}
spec:
  pipeline: hello
  daily: {at: "00:00"}
