# yaml-language-server: $schema=../../schema/reconciler.json
# One long training run.
apiVersion: reconciler/v1
kind: ResourceGroup
metadata:
  name: pretrain
spec:
  members: node[001-024]
  policyBundle: synchronous
  priority: 20
