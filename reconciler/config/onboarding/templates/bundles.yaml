# yaml-language-server: $schema=.schema/reconciler.json
# MaxP (100%), MaxQ (70%) and MaxLPS (80%, steered) are built in.
apiVersion: reconciler/v1
kind: PolicyBundle
metadata:
  name: flexible
spec:
  limits:
    gpu: {target: 700W, floor: 300W}  # what each GPU requests, and what it needs
  dpm: {strategy: proportional}  # its groups may be lowered, for a budget or for another group
