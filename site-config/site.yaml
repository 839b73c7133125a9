# yaml-language-server: $schema=../schema/reconciler.json
apiVersion: reconciler/v1
kind: Site
metadata:
  name: east-hall
spec:
  globalPolicyBundle: MaxQ  # for a group that names no bundle
  step: 10W
