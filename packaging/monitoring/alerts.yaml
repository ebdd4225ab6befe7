# Prometheus alert rules for Stipend. They assume that its scrape job is called `stipend`.
groups:
  - name: stipend
    rules:
      - alert: StipendDown
        expr: up{job="stipend"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Prometheus cannot read the metrics of {{ $labels.instance }}."
          description: "The process has stopped, or the token is wrong."
      - alert: StipendStoreDown
        expr: stipend_store_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach its store."
          description: "Counting follows `on_error` until the store is back. The log gives the cause."
      - alert: StipendRequestsUndecided
        expr: rate(stipend_requests_total{outcome="undecided"}[5m]) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Clients of {{ $labels.instance }} get 503."
          description: "The store or the users' database is down or slow."
      - alert: StipendOverloaded
        expr: rate(stipend_requests_shed_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} sheds requests."
          description: "The store is too slow for the traffic, or rows are locked."
      - alert: StipendUserLookupsFailing
        expr: rate(stipend_user_lookup_failures_total[5m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot look up users."
          description: "The users' database or the JWT issuer is down or slow."
      - alert: StipendUpstreamFailing
        expr: rate(stipend_upstream_errors_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The upstream of {{ $labels.instance }} does not answer some requests."
          description: "It is down or slow, or file descriptors are short."
      - alert: StipendConnectionsNearLimit
        expr: stipend_connections > 0.8 * stipend_max_connections
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} will soon close connections."
          description: "Raise `max_connections` and the limit of open files, or add an instance."
      - alert: StipendConfigurationNotApplied
        expr: stipend_config_valid == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} runs an older configuration than its file."
          description: "The log gives the cause. Unless it asks for a restart, the next restart will fail."
      - alert: StipendRuleRefusesMost
        expr: >-
          sum by (job, rule) (rate(stipend_decisions_total{outcome="refused"}[15m]))
          > 0.5 * sum by (job, rule) (rate(stipend_decisions_total[15m]))
        for: 15m
        labels: { severity: info }
        annotations:
          summary: "The rule {{ $labels.rule }} refuses over half of its requests."
          description: "A limit is too low, or a client is misbehaving. The console lists who is refused most."
      - alert: StipendWebhookBehind
        expr: stipend_webhook_pending > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Events of {{ $labels.instance }} wait for the webhook."
          description: "The console gives the cause, and `stipend webhook test` tries the receiver."
