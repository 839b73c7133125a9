# Two GPUs guaranteed, and any idle slices.
apiVersion: urcf.drexel.edu/v1alpha1
kind: Allocation
metadata:
  name: vision-lab
spec:
  group: vision-lab
  resources:
    nvidia.com/gpu: {gh200: 2}
    nvidia.com/mig-1g.24gb: {gh200: 0}
  expiresAt: "2036-12-31T23:59:59Z"
---
# Allocations add up: the lab has five GPUs for these three months.
apiVersion: urcf.drexel.edu/v1alpha1
kind: Allocation
metadata:
  name: vision-lab-deadline
spec:
  group: vision-lab
  resources:
    nvidia.com/gpu: {gh200: 3}
  startsAt: "2035-01-01T00:00:00Z"
  expiresAt: "2035-04-01T00:00:00Z"
