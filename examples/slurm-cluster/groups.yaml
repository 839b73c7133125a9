# yaml-language-server: $schema=../../schema/reconciler.json
# Jobs need no file: the hooks give each a group. These two nodes run a service, and are in no partition.
apiVersion: reconciler/v1
kind: ResourceGroup
metadata:
  name: portal
spec:
  members: gpu[15-16]
  policyBundle: urgent
  priority: 0
