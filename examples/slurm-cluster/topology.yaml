# yaml-language-server: $schema=../../schema/reconciler.json
# Uncapped, the nodes would draw 170 kW. Either feed must carry them alone, and may carry 144 kW.
apiVersion: reconciler/v1
kind: Topology
metadata:
  name: machine-room
spec:
  policyBundle: idle
  elements:
    - {name: feed-a, limit: 180kW, derate: 80%}
    - {name: feed-b, limit: 180kW, derate: 80%}
    # Each rack has one PDU on each feed.
    - {name: pdu1-a, parents: [feed-a], limit: 55kW, derate: 80%, staticLoad: 250W}
    - {name: pdu1-b, parents: [feed-b], limit: 55kW, derate: 80%, staticLoad: 250W}
    - {name: pdu2-a, parents: [feed-a], limit: 55kW, derate: 80%, staticLoad: 250W}
    - {name: pdu2-b, parents: [feed-b], limit: 55kW, derate: 80%, staticLoad: 250W}
    - {name: pdu3-a, parents: [feed-a], limit: 55kW, derate: 80%, staticLoad: 250W}
    - {name: pdu3-b, parents: [feed-b], limit: 55kW, derate: 80%, staticLoad: 250W}
    - {name: pdu4-a, parents: [feed-a], limit: 55kW, derate: 80%, staticLoad: 250W}
    - {name: pdu4-b, parents: [feed-b], limit: 55kW, derate: 80%, staticLoad: 250W}
  surviveLossOf: [feed-a, feed-b]
  nodes:
    # The names are Slurm's node names.
    - {names: "gpu[01-04]", model: hgx-h100, parents: [pdu1-a, pdu1-b], labels: {rack: rack1}, driver: sim}
    - {names: "gpu[05-08]", model: hgx-h100, parents: [pdu2-a, pdu2-b], labels: {rack: rack2}, driver: sim}
    - {names: "gpu[09-12]", model: hgx-h100, parents: [pdu3-a, pdu3-b], labels: {rack: rack3}, driver: sim}
    - {names: "gpu[13-16]", model: hgx-h100, parents: [pdu4-a, pdu4-b], labels: {rack: rack4}, driver: sim}
