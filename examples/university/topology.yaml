# Uncapped, the nodes would draw 21.6 kW, and idle they count as 12 kW. So jobs share the other 5 kW of the feed.
apiVersion: reconciler/v1
kind: Topology
metadata:
  name: machine-room
spec:
  policyBundle: idle
  elements:
    - {name: feed, limit: 17kW}
  nodes:
    # The names are Kubernetes' node names.
    - names: gh[01-10]
      model: gh200
      parents: [feed]
      driver: sim
    - names: gh[11-12]
      model: gh200
      parents: [feed]
      driver: sim
      mig: {1g.24gb: 4}
