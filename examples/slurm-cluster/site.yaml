# yaml-language-server: $schema=../../schema/reconciler.json
apiVersion: reconciler/v1
kind: Site
metadata:
  name: cluster
spec:
  globalPolicyBundle: general
  sharing: priority  # the watts above the floors always follow the groups' priorities
  slurm:
    onFailure: start  # a job that cannot get its power runs at its present caps; or: requeue
    timeout: 60s
    rules:  # the first that matches a job decides
      - {qos: urgent, policyBundle: urgent, priority: 10}
      - {partition: scavenge, policyBundle: scavenge, priority: 90}
      - {partition: train, account: [climate, genomics], policyBundle: training, priority: 20}
      - {partition: train, policyBundle: training, priority: 30}
      - {priority: 50}  # every other job, under globalPolicyBundle
