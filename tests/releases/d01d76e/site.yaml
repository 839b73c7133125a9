# A simulated site with something of everything. Its dates are far off, so that the recorded state stays current.
apiVersion: reconciler/v1
kind: Site
metadata: {name: site}
spec:
  settle: 0
  slurm:
    rules: [{policyBundle: flexible, priority: 50}]
---
apiVersion: reconciler/v1
kind: DeviceModel
metadata: {name: box}
spec:
  flavor: h100
  gpus: {count: 4, min: 200, max: 700}
  cpus: {count: 1, min: 100, max: 300}
  overhead: 500
---
apiVersion: reconciler/v1
kind: PolicyBundle
metadata: {name: flexible}
spec:
  limits:
    gpu: {target: 700, floor: 300}
  dpm: {strategy: proportional}
---
apiVersion: reconciler/v1
kind: PolicyBundle
metadata: {name: tuned}
spec:
  limits:
    gpu: {target: 600, floor: 300}
    cpu: {target: 200}
  dpm: {strategy: proportional}
  workloadProfiles: [llm-training]
---
apiVersion: reconciler/v1
kind: Topology
metadata: {name: hall}
spec:
  policyBundle: none
  elements:
    - {name: feed, limit: 24kW}
    - {name: rack-a, limit: 12kW, parents: feed}
    - {name: rack-b, limit: 12kW, parents: feed}
  nodes:
    - {names: "n[1-3]", model: box, parents: rack-a, driver: sim}
    - {names: "n[4-6]", model: box, parents: rack-b, driver: sim}
---
apiVersion: reconciler/v1
kind: ResourceGroup
metadata: {name: training}
spec: {members: n1, policyBundle: tuned, priority: 10}
---
apiVersion: reconciler/v1
kind: Allocation
metadata: {name: lab}
spec:
  group: lab
  resources:
    nvidia.com/gpu: {h100: 2}
  expiresAt: "2120-01-01T00:00:00Z"
---
apiVersion: reconciler/v1
kind: ResourceGroup
metadata: {name: notebooks}
spec:
  tenant: lab
  policyBundle: flexible
  placement: {flavor: h100, replicas: 2, perReplica: 1}
---
apiVersion: reconciler/v1
kind: GroupDiversity
metadata: {name: alone}
spec: {scope: node, partition: group, dimension: gpu_count, bound: MAX}
---
apiVersion: reconciler/v1
kind: LoadTarget
metadata: {name: maintenance}
spec: {element: feed, limit: 20kW, start: "2119-01-01T00:00:00Z", end: "2119-01-02T00:00:00Z"}
