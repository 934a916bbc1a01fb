apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ipvs-proxy
  namespace: kube-system
spec:
  template:
    spec:
      initContainers:
        # Loads IPVS and sets the sysctls, which other containers cannot write.
        - name: init
          image: localhost/ipvs-proxy:dev
          command: [ipvs-proxy]
          args: [--config=/etc/ipvs-proxy/config.conf, --init-only]
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: config, mountPath: /etc/ipvs-proxy, readOnly: true}
            - {name: modules, mountPath: /lib/modules, readOnly: true}
      containers:
        - name: ipvs-proxy
          securityContext:
            privileged: false
            allowPrivilegeEscalation: false
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
              # iptables opens a raw socket to look up an ipset, hence NET_RAW.
              add: [NET_ADMIN, NET_RAW]
