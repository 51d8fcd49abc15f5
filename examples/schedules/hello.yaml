# The Pipeline that the short examples in this folder run.
apiVersion: onset.dev/v1alpha1
kind: Pipeline
metadata: {name: hello}
spec:
  jobTemplate:
    spec:
      template:
        spec:
          containers:
          - name: main
            image: busybox:1
            command: [sh, -c, 'echo "Hello from $ONSET_TRIGGER, for $ONSET_TIME"']
