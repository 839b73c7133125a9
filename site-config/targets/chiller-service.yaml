# yaml-language-server: $schema=../../schema/reconciler.json
# A lower limit for a while. To rehearse it: reconciler plan --at 2035-03-06T09:00:00Z
apiVersion: reconciler/v1
kind: LoadTarget
metadata:
  name: chiller-service
spec:
  element: utility
  limit: 560kW
  start: 2035-03-06T08:00:00Z
  end: 2035-03-06T14:00:00Z
  lead: 2m  # in force this much before start
