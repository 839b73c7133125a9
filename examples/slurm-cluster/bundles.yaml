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
    gpu: {target: 700W, maxSlowdown: 5%}  # a floor of 575 W
  throughput: inference
  dpm: {strategy: proportional}
---
apiVersion: reconciler/v1
kind: PolicyBundle
metadata:
  name: training
spec:
  limits:
    gpu: {target: 700W, maxSlowdown: 20%}  # a floor of 392 W
  throughput: training
  dpm: {strategy: lockstep}  # synchronous training waits for its slowest GPU, so all get the same cap
---
apiVersion: reconciler/v1
kind: PolicyBundle
metadata:
  name: general
spec:
  limits:
    gpu: {target: 500W, maxSlowdown: 30%}  # a floor of 324 W
  throughput: training
  dpm: {strategy: proportional}
---
apiVersion: reconciler/v1
kind: PolicyBundle
metadata:
  name: scavenge
spec:
  limits:
    gpu: {target: 500W, maxSlowdown: 50%}  # a floor of 253 W
  throughput: training
  dpm: {strategy: proportional}
