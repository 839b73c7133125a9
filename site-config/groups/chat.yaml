# yaml-language-server: $schema=../../schema/reconciler.json
# Production inference.
apiVersion: reconciler/v1
kind: ResourceGroup
metadata:
  name: chat
spec:
  members: node[033-048]
  policyBundle: serving
  priority: 10
