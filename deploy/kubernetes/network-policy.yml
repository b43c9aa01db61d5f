# Who may reach Surety, and what it may reach. Narrow each `ipBlock` to your own servers.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: surety-broker
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: surety-broker }
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: surety-runtime }
        # Label the namespaces of your backends, tool servers, ingress and Prometheus.
        - namespaceSelector:
            matchLabels: { surety/client: "true" }
      ports: [{ port: 8443 }]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: kube-system }
      ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    # Identity providers, witnesses and credential providers; PostgreSQL; Vault.
    - to:
        - ipBlock: { cidr: 0.0.0.0/0, except: [169.254.0.0/16] }
      ports: [{ port: 443 }, { port: 5432 }, { port: 8200 }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: surety-runtime
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: surety-runtime }
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: { surety/client: "true" }
      ports: [{ port: 8081 }]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: kube-system }
      ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    - to:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: surety-broker }
      ports: [{ port: 8443 }]
    # The services and models that agents call. Many network plugins match no pod by an `ipBlock`, so add a selector for any in the cluster.
    - to:
        - ipBlock: { cidr: 0.0.0.0/0, except: [169.254.0.0/16] }
      ports: [{ port: 443 }]
