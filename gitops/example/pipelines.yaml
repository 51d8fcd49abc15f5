# yaml-language-server: $schema=../../schemas/pipeline.json
apiVersion: onset.dev/v1alpha1
kind: Pipeline
metadata: {name: load}
spec:
  jobTemplate:
    spec:
      template:
        spec:
          containers:
          - name: main
            image: loader
            args: [load, $(triggerfile)]
            envFrom: [{configMapRef: {name: settings}}]
---
apiVersion: onset.dev/v1alpha1
kind: Pipeline
metadata: {name: report}
spec:
  jobTemplate:
    spec:
      template:
        spec:
          containers:
          - name: main
            image: loader
            args: [report]
            envFrom: [{configMapRef: {name: settings}}]
