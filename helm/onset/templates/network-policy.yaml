{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "onset.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "onset.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
  - ports: [{port: metrics}]
    {{- with .Values.networkPolicy.metricsFrom }}
    from: {{ toJson . }}
    {{- end }}
  egress:
  - ports:
    {{- range .Values.networkPolicy.apiServerPorts }}
    - port: {{ . }}
    {{- end }}
    {{- with .Values.networkPolicy.apiServerTo }}
    to: {{ toJson . }}
    {{- end }}
  # Some providers give pods the API server's name rather than its address.
  - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
{{- end }}
