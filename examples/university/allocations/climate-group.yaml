# Zero guarantees nothing: the group borrows idle GPUs, and gives them up when their owners ask.
apiVersion: urcf.drexel.edu/v1alpha1
kind: Allocation
metadata:
  name: climate-group
spec:
  group: climate-group
  resources:
    nvidia.com/gpu: {gh200: 0}
  expiresAt: "2036-12-31T23:59:59Z"
