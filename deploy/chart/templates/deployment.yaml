{{- $config := include "davit.config" . | fromJson -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "davit.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "davit.labels" . | nindent 4 }}
spec:
  replicas: {{ include "davit.replicas" . }}
  strategy:
    {{- if $config.tunnels }}
    # Two replicas cannot share a machine's ports.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    # A successor stands by before a replica stops, so that nodes are handed over at once.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels: {{- include "davit.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "davit.labelsWith" (dict "root" . "more" .Values.podLabels) | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ include "davit.serviceAccountName" . | quote }}
      {{- if $config.tunnels }}
      # A tunnel's device must be where the machine's routes and kube-proxy's rules are.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      securityContext: {{ toJson .Values.podSecurityContext }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      affinity: {{- include "davit.affinity" . | nindent 8 }}
      containers:
        - name: davit
          image: {{ include "davit.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --config=/etc/davit/davit.toml
            - --node-ip=$(POD_IP)
            - --metrics-addr=:{{ int .Values.metricsPort }}
            - --log-level={{ .Values.logLevel }}
            - --log-format={{ .Values.logFormat }}
            {{- range .Values.extraArgs }}
            - {{ ternary . (toJson .) (kindIs "string" .) | quote }}
            {{- end }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - {name: HOME, value: /var/lib/davit}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ int .Values.metricsPort }}}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 3
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            {{- if $config.tunnels }}
            # Kubernetes gives capabilities only to root.
            runAsUser: 0
            runAsNonRoot: false
            capabilities: {drop: [ALL], add: [NET_ADMIN, NET_BIND_SERVICE]}
            {{- else }}
            capabilities: {drop: [ALL]}
            {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/davit, readOnly: true}
            - {name: home, mountPath: /var/lib/davit}
            {{- if $config.tunnels }}
            - {name: tun, mountPath: /dev/net/tun}
            {{- end }}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: config
          {{- $credentials := default dict .Values.credentials }}
          {{- if or $config.isSecret $credentials.files $credentials.existingSecret }}
          # One folder, so that `config` can refer to a credential by its file name.
          projected:
            sources:
              - {{ ternary "secret" "configMap" $config.isSecret }}: {name: {{ include "davit.name" . }}}
              {{- if $credentials.files }}
              - secret: {name: {{ include "davit.name" . }}-credentials}
              {{- end }}
              {{- with $credentials.existingSecret }}
              - secret: {name: {{ quote . }}}
              {{- end }}
          {{- else }}
          configMap:
            name: {{ include "davit.name" . }}
          {{- end }}
        - {name: home, emptyDir: {}}
        {{- if $config.tunnels }}
        - {name: tun, hostPath: {path: /dev/net/tun, type: CharDevice}}
        {{- end }}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
