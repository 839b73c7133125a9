# yaml-language-server: $schema=../../schema/reconciler.json
apiVersion: reconciler/v1
kind: Topology
metadata:
  name: row2
spec:
  policyBundle: none  # a GPU in no group sits at its minimum
  elements:
    # One busway from each feed.
    - {name: row2-a, parents: [feed-a], limit: 420kW, derate: 80%}
    - {name: row2-b, parents: [feed-b], limit: 420kW, derate: 80%}
    # Each rack has a cord to both. Its static load is its switches.
    - {name: rack09, parents: [row2-a, row2-b], limit: 44kW, staticLoad: 600W}
    - {name: rack10, parents: [row2-a, row2-b], limit: 44kW, staticLoad: 600W}
    - {name: rack11, parents: [row2-a, row2-b], limit: 44kW, staticLoad: 600W}
    - {name: rack12, parents: [row2-a, row2-b], limit: 44kW, staticLoad: 600W}
    - {name: rack13, parents: [row2-a, row2-b], limit: 44kW, staticLoad: 600W}
    - {name: rack14, parents: [row2-a, row2-b], limit: 44kW, staticLoad: 600W}
    - {name: rack15, parents: [row2-a, row2-b], limit: 44kW, staticLoad: 600W}
    - {name: rack16, parents: [row2-a, row2-b], limit: 44kW, staticLoad: 600W}
  nodes:
    # For real servers: driver: {type: redfish, url: "https://{node}-bmc", credentials: bmc}
    - {names: "node[033-036]", model: dgx-h200, parents: [rack09], labels: {rack: rack09}, driver: sim}
    - {names: "node[037-040]", model: dgx-h200, parents: [rack10], labels: {rack: rack10}, driver: sim}
    - {names: "node[041-044]", model: dgx-h200, parents: [rack11], labels: {rack: rack11}, driver: sim}
    - {names: "node[045-048]", model: dgx-h200, parents: [rack12], labels: {rack: rack12}, driver: sim}
    - {names: "node[049-052]", model: dgx-h200, parents: [rack13], labels: {rack: rack13}, driver: sim}
    - {names: "node[053-056]", model: dgx-h200, parents: [rack14], labels: {rack: rack14}, driver: sim}
    - {names: "node[057-060]", model: dgx-h200, parents: [rack15], labels: {rack: rack15}, driver: sim}
    - {names: "node[061-064]", model: dgx-h200, parents: [rack16], labels: {rack: rack16}, driver: sim}
