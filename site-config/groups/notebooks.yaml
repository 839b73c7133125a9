# yaml-language-server: $schema=../../schema/reconciler.json
# Half a node for interactive work.
apiVersion: reconciler/v1
kind: ResourceGroup
metadata:
  name: notebooks
spec:
  members:
    - {node: node056, gpus: [4, 5, 6, 7]}
  policyBundle: batch
  priority: 40
