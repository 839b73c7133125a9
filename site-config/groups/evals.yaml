# yaml-language-server: $schema=../../schema/reconciler.json
# Offline evaluation, which takes what power is left.
apiVersion: reconciler/v1
kind: ResourceGroup
metadata:
  name: evals
spec:
  members:
    - node[049-055]
    - {node: node056, gpus: [0, 1, 2, 3]}
  policyBundle: batch
  priority: 50
