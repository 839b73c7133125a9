# Between jobs.
apiVersion: reconciler/v1
kind: PolicyBundle
metadata:
  name: idle
spec:
  limits:
    gpu: {target: 100W}
---
apiVersion: reconciler/v1
kind: PolicyBundle
metadata:
  name: research
spec:
  limits:
    gpu: {target: 900W, floor: 500W}
  dpm: {strategy: proportional}
---
# Coursework, demos and notebooks.
apiVersion: reconciler/v1
kind: PolicyBundle
metadata:
  name: modest
spec:
  limits:
    gpu: {target: 500W, floor: 300W}
  dpm: {strategy: proportional}
---
# Full speed while there is power to spare.
apiVersion: reconciler/v1
kind: PolicyBundle
metadata:
  name: borrowed
spec:
  limits:
    gpu: {target: 900W, floor: 300W}
  dpm: {strategy: proportional}
