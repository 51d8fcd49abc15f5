# Five fields are Unix cron, as in a CronJob.
apiVersion: onset.dev/v1alpha1
kind: Schedule
metadata: {name: every-30-minutes}
spec:
  pipeline: hello
  cron: "*/30 * * * *"
