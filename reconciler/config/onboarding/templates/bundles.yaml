# yaml-language-server: $schema=.schema/reconciler.json
# A target is what a GPU requests. Its floor, what it needs, is the cap at which the throughput curve says that it is
# maxSlowdown slower; or write it in watts, as `floor: 400W`. The built-in curves are estimates.
# MaxP (100%), MaxQ (70%) and MaxLPS (80%, steered) are built in, and have no floor.
apiVersion: reconciler/v1
kind: PolicyBundle
metadata:
  name: flexible
spec:
  limits:
    gpu: {target: 100%, maxSlowdown: 20%}
  throughput: training
  dpm: {strategy: proportional}  # its groups may be lowered, for a budget or for another group
---
apiVersion: reconciler/v1
kind: PolicyBundle
metadata:
  name: synchronous
spec:
  limits:
    gpu: {target: 100%, maxSlowdown: 20%}
  throughput: training
  dpm: {strategy: lockstep}  # synchronous training waits for its slowest GPU, so all get the same cap
---
apiVersion: reconciler/v1
kind: PolicyBundle
metadata:
  name: serving
spec:
  limits:
    gpu: {target: 100%, maxSlowdown: 5%}
  throughput: inference
  dpm: {strategy: proportional}
