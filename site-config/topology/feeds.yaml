# yaml-language-server: $schema=../../schema/reconciler.json
# Uncapped, the hall would draw 662 kW. Either feed must carry it alone, and may carry 600 kW.
apiVersion: reconciler/v1
kind: Topology
metadata:
  name: feeds
spec:
  elements:
    - {name: utility, limit: 800kW}
    - {name: feed-a, parents: [utility], limit: 750kW, derate: 80%}
    - {name: feed-b, parents: [utility], limit: 750kW, derate: 80%}
  surviveLossOf: [feed-a, feed-b]
