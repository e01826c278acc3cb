# Values for the chart that let the operator of shared.yaml in.
operators:
  - serviceAccount: greeter
    namespace: greeter
    profiles: [runner]
