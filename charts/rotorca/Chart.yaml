apiVersion: v2
name: rotorca
description: A certificate authority for Kubernetes operators that start pods and then talk to them
type: application
version: 0.1.0
appVersion: 0.1.0
# ValidatingAdmissionPolicy and the preStop sleep action need 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [mtls, certificate-authority, operator]
