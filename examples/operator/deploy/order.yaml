# Apply this in any namespace, and the operator starts a runner there.
apiVersion: v1
kind: ConfigMap
metadata:
  name: hello
  labels:
    example.rotorca.io/operator: greeter
data:
  name: world
