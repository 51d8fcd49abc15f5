apiVersion: v1
kind: Service
metadata:
  {{- include "onset.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "onset.selector" . | nindent 4 }}
  ports:
  - {name: metrics, port: 8080, targetPort: metrics}
