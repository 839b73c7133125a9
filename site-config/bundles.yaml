# yaml-language-server: $schema=../schema/reconciler.json
# A target is what a GPU requests, and a floor is what it needs. With dpm, its group may be lowered.
# MaxP (100%), MaxQ (70%) and MaxLPS (80%, steered) are built in.
apiVersion: reconciler/v1
kind: PolicyBundle
metadata:
  name: serving
spec:
  limits:
    gpu: {target: 700W, floor: 600W}  # latency suffers first, so the floor is high
  dpm: {strategy: proportional}
---
apiVersion: reconciler/v1
kind: PolicyBundle
metadata:
  name: training
spec:
  limits:
    gpu: {target: 700W, floor: 400W}
  dpm: {strategy: proportional}
---
apiVersion: reconciler/v1
kind: PolicyBundle
metadata:
  name: batch
spec:
  limits:
    gpu: {target: 500W, floor: 250W}
  dpm: {strategy: proportional}
