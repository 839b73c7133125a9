# yaml-language-server: $schema=../../schema/reconciler.json
# The utility's day-ahead event.
apiVersion: reconciler/v1
kind: LoadTarget
metadata:
  name: evening-peak
spec:
  element: grid
  limit: 500kW
  start: 2035-07-17T16:00:00-07:00
  end: 2035-07-17T21:00:00-07:00
  lead: 5m  # lower the caps this early, so that the limit is met at the start
---
# A deeper cut inside it. Where targets overlap, the lowest holds.
apiVersion: reconciler/v1
kind: LoadTarget
metadata:
  name: grid-emergency
spec:
  element: grid
  limit: 440kW
  start: 2035-07-17T18:00:00-07:00
  end: 2035-07-17T19:00:00-07:00
  lead: 2m
