# Four GPUs with no end date. Slices are not listed, so the lab may not use them.
apiVersion: urcf.drexel.edu/v1alpha1
kind: Allocation
metadata:
  name: protein-lab
spec:
  group: protein-lab
  resources:
    nvidia.com/gpu: {gh200: 4}
