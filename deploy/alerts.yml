# Prometheus alert rules. They expect the scrape jobs `surety-broker` and `surety-runtime`.
groups:
  - name: surety
    rules:
      - alert: SuretyDown
        expr: up{job=~"surety-broker|surety-runtime"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: SuretyBrokerErrors
        expr: |
          sum by (instance) (rate(surety_http_request_duration_seconds_count{status=~"5.."}[5m]))
            / sum by (instance) (rate(surety_http_request_duration_seconds_count[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} fails over 5% of its requests. Its /readyz and its log give the cause."

      - alert: SuretyCallsSlow
        expr: |
          histogram_quantile(0.99,
            sum by (le) (rate(surety_http_request_duration_seconds_bucket{route="/v1/runtime/calls"}[5m]))) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over 1% of calls take more than a second to decide. Check the database and the credential providers.

      - alert: SuretyShedsLoad
        expr: rate(surety_shed_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refuses requests for load."

      - alert: SuretyWitnessUnreached
        expr: rate(surety_witness_failures_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot reach a witness, so a restored database could go unnoticed."

      # A series starts with its first event, which `increase` does not count.
      - alert: SuretyAttestationRefused
        expr: |
          increase(surety_attestations_total{result!="accepted"}[10m]) > 0
            or (surety_attestations_total{result!="accepted"} unless surety_attestations_total offset 10m)
        labels: { severity: warning }
        annotations:
          summary: "A machine's evidence was refused as {{ $labels.result }}."

      - alert: SuretyKillSwitch
        expr: |
          increase(surety_revocations_total{scope=~"tenant|everything"}[10m]) > 0
            or (surety_revocations_total{scope=~"tenant|everything"} unless surety_revocations_total offset 10m)
        labels: { severity: critical }
        annotations:
          summary: "Somebody has used the kill switch on the scope {{ $labels.scope }}."

      - alert: SuretyRunsQueued
        expr: max(surety_runs{status="queued"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Runs have been queued for 15 minutes. No runtime can take them, or all are full.

      - alert: SuretyRuntimeFull
        expr: surety_runtime_busy_workers >= surety_runtime_workers
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Every worker of {{ $labels.instance }} is busy. Add a runtime."

      - alert: SuretyCertificateExpires
        expr: surety_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The certificate that {{ $labels.instance }} has from your PKI expires within a week."
