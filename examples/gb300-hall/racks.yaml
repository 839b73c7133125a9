# yaml-language-server: $schema=../../schema/reconciler.json
# Eight power shelves, four on each feed, share a busbar. It carries 18 compute trays and, as static load, the
# switch trays. With a feed lost, four shelves must carry the whole rack.
apiVersion: reconciler/v1
kind: Topology
metadata:
  name: rack1
spec:
  policyBundle: none
  elements:
    - {name: r1-shelf1, parents: [feed-a], limit: 33kW, efficiency: 95%}
    - {name: r1-shelf2, parents: [feed-a], limit: 33kW, efficiency: 95%}
    - {name: r1-shelf3, parents: [feed-a], limit: 33kW, efficiency: 95%}
    - {name: r1-shelf4, parents: [feed-a], limit: 33kW, efficiency: 95%}
    - {name: r1-shelf5, parents: [feed-b], limit: 33kW, efficiency: 95%}
    - {name: r1-shelf6, parents: [feed-b], limit: 33kW, efficiency: 95%}
    - {name: r1-shelf7, parents: [feed-b], limit: 33kW, efficiency: 95%}
    - {name: r1-shelf8, parents: [feed-b], limit: 33kW, efficiency: 95%}
    - {name: r1-busbar, parents: "r1-shelf[1-8]", limit: 160kW, staticLoad: 11160W}
  nodes:
    - {names: "r1-tray[01-18]", model: gb300, parents: [r1-busbar], labels: {rack: r1}, driver: sim}
---
apiVersion: reconciler/v1
kind: Topology
metadata:
  name: rack2
spec:
  policyBundle: none
  elements:
    - {name: r2-shelf1, parents: [feed-a], limit: 33kW, efficiency: 95%}
    - {name: r2-shelf2, parents: [feed-a], limit: 33kW, efficiency: 95%}
    - {name: r2-shelf3, parents: [feed-a], limit: 33kW, efficiency: 95%}
    - {name: r2-shelf4, parents: [feed-a], limit: 33kW, efficiency: 95%}
    - {name: r2-shelf5, parents: [feed-b], limit: 33kW, efficiency: 95%}
    - {name: r2-shelf6, parents: [feed-b], limit: 33kW, efficiency: 95%}
    - {name: r2-shelf7, parents: [feed-b], limit: 33kW, efficiency: 95%}
    - {name: r2-shelf8, parents: [feed-b], limit: 33kW, efficiency: 95%}
    - {name: r2-busbar, parents: "r2-shelf[1-8]", limit: 160kW, staticLoad: 11160W}
  nodes:
    - {names: "r2-tray[01-18]", model: gb300, parents: [r2-busbar], labels: {rack: r2}, driver: sim}
---
apiVersion: reconciler/v1
kind: Topology
metadata:
  name: rack3
spec:
  policyBundle: none
  elements:
    - {name: r3-shelf1, parents: [feed-a], limit: 33kW, efficiency: 95%}
    - {name: r3-shelf2, parents: [feed-a], limit: 33kW, efficiency: 95%}
    - {name: r3-shelf3, parents: [feed-a], limit: 33kW, efficiency: 95%}
    - {name: r3-shelf4, parents: [feed-a], limit: 33kW, efficiency: 95%}
    - {name: r3-shelf5, parents: [feed-b], limit: 33kW, efficiency: 95%}
    - {name: r3-shelf6, parents: [feed-b], limit: 33kW, efficiency: 95%}
    - {name: r3-shelf7, parents: [feed-b], limit: 33kW, efficiency: 95%}
    - {name: r3-shelf8, parents: [feed-b], limit: 33kW, efficiency: 95%}
    - {name: r3-busbar, parents: "r3-shelf[1-8]", limit: 160kW, staticLoad: 11160W}
  nodes:
    - {names: "r3-tray[01-18]", model: gb300, parents: [r3-busbar], labels: {rack: r3}, driver: sim}
---
apiVersion: reconciler/v1
kind: Topology
metadata:
  name: rack4
spec:
  policyBundle: none
  elements:
    - {name: r4-shelf1, parents: [feed-a], limit: 33kW, efficiency: 95%}
    - {name: r4-shelf2, parents: [feed-a], limit: 33kW, efficiency: 95%}
    - {name: r4-shelf3, parents: [feed-a], limit: 33kW, efficiency: 95%}
    - {name: r4-shelf4, parents: [feed-a], limit: 33kW, efficiency: 95%}
    - {name: r4-shelf5, parents: [feed-b], limit: 33kW, efficiency: 95%}
    - {name: r4-shelf6, parents: [feed-b], limit: 33kW, efficiency: 95%}
    - {name: r4-shelf7, parents: [feed-b], limit: 33kW, efficiency: 95%}
    - {name: r4-shelf8, parents: [feed-b], limit: 33kW, efficiency: 95%}
    - {name: r4-busbar, parents: "r4-shelf[1-8]", limit: 160kW, staticLoad: 11160W}
  nodes:
    - {names: "r4-tray[01-18]", model: gb300, parents: [r4-busbar], labels: {rack: r4}, driver: sim}
