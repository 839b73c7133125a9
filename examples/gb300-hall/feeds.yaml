# yaml-language-server: $schema=../../schema/reconciler.json
apiVersion: reconciler/v1
kind: Topology
metadata:
  name: feeds
spec:
  elements:
    - {name: grid, limit: 650kW, staticLoad: 20kW}  # pumps and the network
    - {name: feed-a, parents: [grid], limit: 700kW, derate: 80%}
    - {name: feed-b, parents: [grid], limit: 700kW, derate: 80%}
  surviveLossOf: [feed-a, feed-b]
