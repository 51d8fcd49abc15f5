# At 9:00 in New York, in summer and in winter.
apiVersion: onset.dev/v1alpha1
kind: Schedule
metadata: {name: mon-wed-fri}
spec:
  pipeline: hello
  weekly: {days: [Monday, Wednesday, Friday], at: "9:00"}
  timeZone: America/New_York
