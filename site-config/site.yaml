# yaml-language-server: $schema=../schema/reconciler.json
apiVersion: reconciler/v1
kind: Site
metadata:
  name: east-hall
spec:
  globalPolicyBundle: batch  # for a group that names no bundle
  sharing: priority  # the watts above the floors always follow the groups' priorities
  step: 10W
