# Prometheus alert rules. The kubeproxy_ series also come from kube-proxy, so
# the first three work during a migration too. The last two need --service-metrics.
groups:
  - name: ipvs-proxy
    rules:
      - alert: IPVSProxyNotSyncing
        expr: >-
          kubeproxy_sync_proxy_rules_last_queued_timestamp_seconds
          - kubeproxy_sync_proxy_rules_last_timestamp_seconds > 0
          and time() - kubeproxy_sync_proxy_rules_last_timestamp_seconds > 120
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} does not apply {{ $labels.ip_family }} changes. Run "ipvs-proxy status" in its pod.'
      - alert: IPVSProxySlowToProgram
        expr: >-
          histogram_quantile(0.99, sum by (instance, le) (rate(kubeproxy_network_programming_duration_seconds_bucket[10m]))) > 30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'Endpoint changes take more than 30 s to reach {{ $labels.instance }}.'
      - alert: IPVSProxyCannotWriteRules
        expr: increase(kubeproxy_sync_proxy_rules_iptables_restore_failures_total[5m]) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: 'iptables keeps failing on {{ $labels.instance }}. Run "ipvs-proxy doctor" in its pod.'
      - alert: IPVSProxyServicesFailing
        expr: ipvsproxy_failing_services > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} cannot program some Services. "ipvs-proxy status" in its pod names them.'
      - alert: IPVSProxyKeepsRepairing
        expr: sum by (instance, kind) (increase(ipvsproxy_repairs_total[15m])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: 'Another program keeps changing objects of kind {{ $labels.kind }} on {{ $labels.instance }}. Run "ipvs-proxy doctor" in its pod.'
      - alert: IPVSProxyServiceMetricsIncomplete
        expr: ipvsproxy_service_metrics_failed_reads > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: '{{ $labels.instance }} cannot read some counts from IPVS.'
      # It compares the busiest pod with the mean. Silence it for Services with unequal weights.
      - alert: IPVSProxyServiceImbalanced
        expr: >-
          max by (service_namespace, service_name) (
            sum by (service_namespace, service_name, endpoint_pod) (ipvsproxy_endpoint_active_connections and ipvsproxy_endpoint_weight > 0)
          ) > 100 + 1.5 * avg by (service_namespace, service_name) (
            sum by (service_namespace, service_name, endpoint_pod) (ipvsproxy_endpoint_active_connections and ipvsproxy_endpoint_weight > 0)
          )
        for: 30m
        labels: {severity: info}
        annotations:
          summary: 'One pod of {{ $labels.service_namespace }}/{{ $labels.service_name }} holds far more connections than the others. Try ipvs-proxy/scheduler: lc.'
