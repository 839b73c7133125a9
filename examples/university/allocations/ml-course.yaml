# Six slices for coursework, and no whole GPUs.
apiVersion: urcf.drexel.edu/v1alpha1
kind: Allocation
metadata:
  name: ml-course
spec:
  group: ml-course
  resources:
    nvidia.com/mig-1g.24gb: {gh200: 6}
  expiresAt: "2036-06-30T23:59:59Z"
