# yaml-language-server: $schema=../../schema/reconciler.json
apiVersion: reconciler/v1
kind: Site
metadata:
  name: gb300-hall
spec:
  rampUp: 50kW  # the most that `watch` raises in a minute, so that the end of an event is no step for the grid
