apiVersion: reconciler/v1
kind: Site
metadata:
  name: campus
spec:
  globalPolicyBundle: modest  # for a job that no rule matches, which is also the least important
  sharing: priority  # the watts above the floors always follow the jobs' priorities
  kueue:
    flavors: [gh200]
    # With a kubeconfig context named here, `plan` compares with that cluster, `apply` writes to it,
    # and `watch` follows its jobs.
    # context: campus
    cohort: campus
    nodeLabels:
      gh200: {nvidia.com/gpu.family: hopper, kubernetes.io/arch: arm64}
    tenants:
      vision-lab: {namespaces: [vision-lab, vision-lab-demos], weight: 2}
      ml-course: {weight: 0.5}
    rules:  # the first that matches a job decides; a lower priority is more important
      - {priorityClass: deadline, policyBundle: research, priority: 10}
      - {namespace: vision-lab-demos, policyBundle: modest, priority: 20}
      - {tenant: ml-course, policyBundle: modest, priority: 30}
      - {tenant: [protein-lab, vision-lab], policyBundle: research, priority: 50}
      - {tenant: climate-group, policyBundle: borrowed, priority: 90}
