# yaml-language-server: $schema=../../schema/reconciler.json
apiVersion: reconciler/v1
kind: ResourceGroup
metadata:
  name: inference
spec:
  members: r1-tray[01-18]
  policyBundle: serving
  priority: 10
---
apiVersion: reconciler/v1
kind: ResourceGroup
metadata:
  name: pretrain
spec:
  members: ["r2-tray[01-18]", "r3-tray[01-18]"]
  policyBundle: training
  priority: 20
---
apiVersion: reconciler/v1
kind: ResourceGroup
metadata:
  name: batch
spec:
  members: r4-tray[01-18]
  policyBundle: batch
  priority: 50
