# The operator calls the shared service, and has no right on Secrets. Needs
# operator.yaml, and the chart installed with shared-values.yaml.
apiVersion: apps/v1
kind: Deployment
metadata: {name: greeter, namespace: greeter}
spec:
  replicas: 2
  selector:
    matchLabels: {app: greeter}
  template:
    metadata:
      labels: {app: greeter}
    spec:
      serviceAccountName: greeter
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: localhost/example-operator:dev
          args: [--issuer=shared, --name=greeter, --interval=10s, --service=rotorca.rotorca-system.svc:8443]
          readinessProbe:
            httpGet: {path: /readyz, port: 8081}
            periodSeconds: 2
          resources:
            requests: {cpu: 10m}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: rotorca, mountPath: /var/run/rotorca-client, readOnly: true}
      volumes:
        - name: rotorca
          projected:
            sources:
              - serviceAccountToken: {audience: rotorca, path: token}
              - configMap: {name: rotorca-trust}
