# No elements and `driver: none`: power is not managed, and no node is contacted.
apiVersion: reconciler/v1
kind: Topology
metadata:
  name: machine-room
spec:
  nodes:
    - names: gh[01-10]
      model: gh200
      driver: none
    - names: gh[11-12]
      model: gh200
      driver: none
      mig: {1g.24gb: 4}
