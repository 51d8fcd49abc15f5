apiVersion: onset.dev/v1alpha1
kind: Pipeline
metadata: {name: load}
spec:
  parameters:
  - {name: day, description: "The business day, such as 2027-03-01"}
  jobTemplate:
    spec:
      template:
        spec:
          containers:
          - name: main
            image: busybox:1
            command:
            - sh
            - -ec
            - |
              echo "Loading $day"
              cat /onset/files/*/finance/*/*.csv  # A real loader reads each localPath in the file "$ONSET_EVENT".
              echo "dir=/warehouse/$day" > /dev/termination-log
---
apiVersion: onset.dev/v1alpha1
kind: Pipeline
metadata: {name: report}
spec:
  parameters: [{name: day}, {name: dir}]
  jobTemplate:
    spec:
      template:
        spec:
          containers:
          - name: main
            image: busybox:1
            command: [sh, -c, 'echo "Report for $day from $dir"']
---
apiVersion: onset.dev/v1alpha1
kind: Pipeline
metadata: {name: notify}
spec:
  parameters: [{name: pipeline}, {name: outcome}, {name: message}]
  concurrencyPolicy: Allow
  jobTemplate:
    spec:
      template:
        spec:
          containers:
          - name: main
            image: busybox:1
            command: [sh, -c, 'echo "$pipeline ended as $outcome: $message"']
---
apiVersion: onset.dev/v1alpha1
kind: Pipeline
metadata: {name: page-on-call}
spec:
  parameters: [{name: missing}, {name: message}]  # overdue fills these in.
  jobTemplate:
    spec:
      template:
        spec:
          containers:
          - name: main
            image: busybox:1
            command: [sh, -c, 'echo "Missing: $missing"; echo "$message"']
