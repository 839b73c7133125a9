# yaml-language-server: $schema=../../schema/reconciler.json
apiVersion: reconciler/v1
kind: Topology
metadata:
  name: row1
spec:
  policyBundle: none  # a GPU in no group sits at its minimum
  elements:
    # One busway from each feed.
    - {name: row1-a, parents: [feed-a], limit: 420kW, derate: 80%}
    - {name: row1-b, parents: [feed-b], limit: 420kW, derate: 80%}
    # Each rack has a cord to both. Its static load is its switches.
    - {name: rack01, parents: [row1-a, row1-b], limit: 44kW, staticLoad: 600W}
    - {name: rack02, parents: [row1-a, row1-b], limit: 44kW, staticLoad: 600W}
    - {name: rack03, parents: [row1-a, row1-b], limit: 44kW, staticLoad: 600W}
    - {name: rack04, parents: [row1-a, row1-b], limit: 44kW, staticLoad: 600W}
    - {name: rack05, parents: [row1-a, row1-b], limit: 44kW, staticLoad: 600W}
    - {name: rack06, parents: [row1-a, row1-b], limit: 44kW, staticLoad: 600W}
    - {name: rack07, parents: [row1-a, row1-b], limit: 44kW, staticLoad: 600W}
    - {name: rack08, parents: [row1-a, row1-b], limit: 44kW, staticLoad: 600W}
  nodes:
    # For real servers: driver: {type: redfish, url: "https://{node}-bmc", credentials: bmc}
    - {names: "node[001-004]", model: dgx-h100, parents: [rack01], labels: {rack: rack01}, driver: sim}
    - {names: "node[005-008]", model: dgx-h100, parents: [rack02], labels: {rack: rack02}, driver: sim}
    - {names: "node[009-012]", model: dgx-h100, parents: [rack03], labels: {rack: rack03}, driver: sim}
    - {names: "node[013-016]", model: dgx-h100, parents: [rack04], labels: {rack: rack04}, driver: sim}
    - {names: "node[017-020]", model: dgx-h100, parents: [rack05], labels: {rack: rack05}, driver: sim}
    - {names: "node[021-024]", model: dgx-h100, parents: [rack06], labels: {rack: rack06}, driver: sim}
    - {names: "node[025-028]", model: dgx-h100, parents: [rack07], labels: {rack: rack07}, driver: sim}
    - {names: "node[029-032]", model: dgx-h100, parents: [rack08], labels: {rack: rack08}, driver: sim}
