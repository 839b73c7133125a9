# yaml-language-server: $schema=../../schema/reconciler.json
# The built-in curves were measured on older GPUs, so the speeds and the floors that they give are rough here.
apiVersion: reconciler/v1
kind: PolicyBundle
metadata:
  name: serving
spec:
  limits:
    gpu: {target: 1000W, maxSlowdown: 5%}  # a floor of 894 W
  throughput: inference
  dpm: {strategy: proportional}
---
apiVersion: reconciler/v1
kind: PolicyBundle
metadata:
  name: training
spec:
  limits:
    gpu: {target: 1400W, maxSlowdown: 35%}  # a floor of 653 W
  throughput: training
  dpm: {strategy: lockstep}  # synchronous training waits for its slowest GPU, so all get the same cap
---
# The Grace CPUs can be capped too, and here they give way with the GPUs.
apiVersion: reconciler/v1
kind: PolicyBundle
metadata:
  name: batch
spec:
  limits:
    gpu: {target: 1000W, maxSlowdown: 50%}  # a floor of 493 W
    cpu: {target: 300W, floor: 200W}
  throughput: inference
  dpm: {strategy: proportional}
