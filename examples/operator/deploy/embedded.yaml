# The CA runs inside the operator's process. Needs operator.yaml and ca-rbac.yaml.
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
          args: [--issuer=embedded, --name=greeter, --interval=10s, --cluster-domain=cluster.local]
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
