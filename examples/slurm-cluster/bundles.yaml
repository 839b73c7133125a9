# yaml-language-server: $schema=../../schema/reconciler.json
# Between jobs.
apiVersion: reconciler/v1
kind: PolicyBundle
metadata:
  name: idle
spec:
  limits:
    gpu: {target: 250W}
---
apiVersion: reconciler/v1
kind: PolicyBundle
metadata:
  name: urgent
spec:
  limits:
    gpu: {target: 700W, floor: 600W}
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
  name: scavenge
spec:
  limits:
    gpu: {target: 500W, floor: 200W}
  dpm: {strategy: proportional}
