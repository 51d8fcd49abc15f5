# At :00, :05, :10 and so on.
apiVersion: onset.dev/v1alpha1
kind: Schedule
metadata: {name: every-5-minutes}
spec:
  pipeline: hello
  interval: {every: 5m}
