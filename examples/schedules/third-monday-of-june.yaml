# Once a year, at midnight.
apiVersion: onset.dev/v1alpha1
kind: Schedule
metadata: {name: third-monday-of-june}
spec:
  pipeline: hello
  yearly: {month: June, weekday: Monday, nth: 3}
