# Serving, and the ports on which training workers meet, have no password. So only pods of this
# namespace may connect to any here, and to serving also those of namespaces with the label below.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: own-namespace
spec:
  podSelector: {}
  ingress:
    - from:
        - podSelector: {}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: serving-clients
spec:
  podSelector:
    matchLabels: { app: serving }
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: { ml2p-client: "true" }
