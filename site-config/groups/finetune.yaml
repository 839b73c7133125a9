# yaml-language-server: $schema=../../schema/reconciler.json
# Shorter training runs.
apiVersion: reconciler/v1
kind: ResourceGroup
metadata:
  name: finetune
spec:
  members: node[025-032]
  policyBundle: training
  priority: 30
