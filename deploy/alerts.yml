# Prometheus alert rules for a tine server. docs/troubleshooting.md says what to do about each.
groups:
  - name: tine
    rules:
      - alert: TineErrors
        expr: >
          sum without (class) (rate(tine_requests_total{class="5xx"}[5m]))
          / sum without (class) (rate(tine_requests_total[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "More than 5% of the responses of {{ $labels.instance }} are 5xx" }

      - alert: TineSlowRoute
        expr: histogram_quantile(0.99, rate(tine_route_request_duration_seconds_bucket[5m])) > 2.5
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "1% of the requests for {{ $labels.route }} take more than 2.5 s" }

      - alert: TineOverloaded
        expr: tine_queued_requests > 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "Requests wait for a thread on {{ $labels.instance }}" }

      - alert: TineWorkersFail
        expr: increase(tine_worker_restarts_total{cause=~"crash|watchdog|panic"}[15m]) > 2
        labels: { severity: critical }
        annotations: { summary: "Workers of {{ $labels.instance }} are replaced for {{ $labels.cause }}" }

      - alert: TineReloadFailed
        expr: increase(tine_reloads_total{outcome="failure"}[15m]) > 0
        labels: { severity: warning }
        annotations: { summary: "A reload of {{ $labels.instance }} was rolled back" }

      - alert: TineReleaseSuspect
        expr: tine_release_verdict{verdict="suspect"} == 1
        labels: { severity: critical }
        annotations: { summary: "The new release of {{ $labels.instance }} has errors that may be its own" }

      - alert: TineDiskDiffers
        expr: tine_disk_state == 1
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "The disk of {{ $labels.instance }} is {{ $labels.state }}: its next start would run another release" }

      - alert: TineSessionsFail
        expr: increase(tine_session_errors_total[15m]) > 0
        labels: { severity: warning }
        annotations: { summary: "Sessions of {{ $labels.instance }} panic, or cannot be restored" }

      - alert: TineConnectionsClosedAtReload
        expr: increase(tine_handoffs_total{outcome=~"unrestorable|lost"}[15m]) > 0
        labels: { severity: warning }
        annotations: { summary: "Connections of {{ $labels.instance }} were {{ $labels.outcome }}" }

      - alert: TineLogLosesLines
        expr: increase(tine_log_lines_lost_total[15m]) > 0
        labels: { severity: warning }
        annotations: { summary: "The log of {{ $labels.instance }} is full or blocked" }

      - alert: TineFleetIsCutOff
        expr: tine_fleet_up == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} cannot use the Redis of its fleet" }

      - alert: TineStoreNearlyFull
        expr: tine_store_used_bytes / tine_store_size_bytes > 0.9
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "The store of {{ $labels.instance }} is nearly full; see store-size" }
