# yaml-language-server: $schema=.schema/reconciler.json
# Uncapped, these eight nodes would draw 81.6 kW, and their feed may carry 74 kW.
apiVersion: reconciler/v1
kind: Topology
metadata:
  name: hall
spec:
  policyBundle: none  # a GPU in no group sits at its minimum
  elements:
    - {name: feed, limit: 92.5kW, derate: 80%}
    - {name: rack-a, parents: [feed], limit: 44kW}
    - {name: rack-b, parents: [feed], limit: 44kW}
  nodes:
    - names: node[001-004]
      model: dgx-h100
      parents: [rack-a]
      driver: sim  # for real servers: {type: redfish, url: "https://{node}-bmc", credentials: bmc}
    - names: node[005-008]
      model: dgx-h100
      parents: [rack-b]
      driver: sim
