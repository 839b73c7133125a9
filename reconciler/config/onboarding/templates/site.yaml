# yaml-language-server: $schema=.schema/reconciler.json
apiVersion: reconciler/v1
kind: Site
metadata:
  name: site
spec:
  globalPolicyBundle: MaxQ  # for a group that names no bundle
