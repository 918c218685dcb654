apiVersion: v1
kind: Service
metadata:
  {{- include "gangline.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "gangline.selectorLabels" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.port }}, targetPort: http}
