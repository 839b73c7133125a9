# yaml-language-server: $schema=../../schema/reconciler.json
apiVersion: reconciler/v1
kind: PolicyBundle
metadata:
  name: serving
spec:
  limits:
    gpu: {target: 1000W, floor: 900W}
  dpm: {strategy: proportional}
---
apiVersion: reconciler/v1
kind: PolicyBundle
metadata:
  name: training
spec:
  limits:
    gpu: {target: 1400W, floor: 700W}
  dpm: {strategy: proportional}
---
# The Grace CPUs can be capped too, and here they give way with the GPUs.
apiVersion: reconciler/v1
kind: PolicyBundle
metadata:
  name: batch
spec:
  limits:
    gpu: {target: 1000W, floor: 300W}
    cpu: {target: 300W, floor: 200W}
  dpm: {strategy: proportional}
