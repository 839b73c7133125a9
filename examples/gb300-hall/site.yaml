# yaml-language-server: $schema=../../schema/reconciler.json
apiVersion: reconciler/v1
kind: Site
metadata:
  name: gb300-hall
spec:
  sharing: priority  # the watts above the floors always follow the groups' priorities
  rampUp: 50kW  # the most that `watch` raises in a minute, so that the end of an event is no step for the grid
