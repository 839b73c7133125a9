apiVersion: reconciler/v1
kind: Site
metadata:
  name: campus
spec:
  kueue:
    flavors: [gh200]
    # With a kubeconfig context named here, `plan` compares with that cluster and `apply` writes to it.
    # context: campus
    cohort: campus
    nodeLabels:
      gh200: {nvidia.com/gpu.family: hopper, kubernetes.io/arch: arm64}
    tenants:
      vision-lab: {namespaces: [vision-lab, vision-lab-demos], weight: 2}
      ml-course: {weight: 0.5}
