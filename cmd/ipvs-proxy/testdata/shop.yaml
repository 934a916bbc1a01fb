# A chart's output, with the EndpointSlice that the cluster would add.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
---
apiVersion: v1
kind: Service
metadata:
  name: web
  namespace: shop
  annotations:
    ipvs-proxy/scheduler: lc
    ipvs-proxy/weights: "zone:eu-1a=3,pod:web-canary-*=1,default=2"
spec:
  type: NodePort
  clusterIP: 10.96.0.20
  ports:
    - {port: 80, targetPort: 8080, nodePort: 30080}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: web-x7k2p
  namespace: shop
  labels: {kubernetes.io/service-name: web}
addressType: IPv4
ports:
  - port: 8080
endpoints:
  - {addresses: [10.244.1.5], nodeName: node-1, zone: eu-1a, targetRef: {kind: Pod, name: web-1}}
  - {addresses: [10.244.2.6], nodeName: node-2, zone: eu-1b, targetRef: {kind: Pod, name: web-canary-1}}
  - {addresses: [10.244.2.7], nodeName: node-2, zone: eu-1b, targetRef: {kind: Pod, name: web-2}, conditions: {ready: false}}
---
apiVersion: v1
kind: Node
metadata: {name: node-1}
status:
  addresses:
    - {type: InternalIP, address: 192.168.0.11}
