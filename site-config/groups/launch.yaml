# yaml-language-server: $schema=../../schema/reconciler.json
# Production capacity, ready for the day it is needed. Set active to true, and plan.
apiVersion: reconciler/v1
kind: ResourceGroup
metadata:
  name: launch
spec:
  members: node[057-064]
  policyBundle: serving
  priority: 0  # lower is more important
  strictPolicy: true  # its full request or nothing
  active: false
