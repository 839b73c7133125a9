# yaml-language-server: $schema=../.schema/reconciler.json
apiVersion: reconciler/v1
kind: ResourceGroup
metadata:
  name: training
spec:
  members: node[001-006]
  policyBundle: synchronous
  priority: 20  # lower is more important
