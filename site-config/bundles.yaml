# yaml-language-server: $schema=../schema/reconciler.json
# A target is what a GPU requests. Its floor, what it needs, is the cap at which the throughput curve says that it is
# maxSlowdown slower. With dpm, its group may be lowered.
# MaxP (100%), MaxQ (70%) and MaxLPS (80%, steered) are built in, and have no floor.
apiVersion: reconciler/v1
kind: PolicyBundle
metadata:
  name: serving
spec:
  limits:
    gpu: {target: 700W, maxSlowdown: 5%}  # latency suffers first, so the floor is high: 575 W
  throughput: inference
  dpm: {strategy: proportional}
---
apiVersion: reconciler/v1
kind: PolicyBundle
metadata:
  name: synchronous
spec:
  limits:
    gpu: {target: 700W, maxSlowdown: 20%}  # a floor of 392 W
  throughput: training
  dpm: {strategy: lockstep}  # one job waits for its slowest GPU, so all get the same cap
---
apiVersion: reconciler/v1
kind: PolicyBundle
metadata:
  name: training
spec:
  limits:
    gpu: {target: 700W, maxSlowdown: 20%}
  throughput: training
  dpm: {strategy: proportional}
---
apiVersion: reconciler/v1
kind: PolicyBundle
metadata:
  name: batch
spec:
  limits:
    gpu: {target: 500W, maxSlowdown: 30%}  # a floor of 305 W
  throughput: inference
  dpm: {strategy: proportional}
