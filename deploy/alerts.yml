# Example rules for Prometheus, for a scrape job named multifr. docs/guides/operate.md says what to do about each fault.
groups:
  - name: multifr-service
    rules:
      - alert: MultifrReplicaDown
        expr: up{job="multifr"} == 0
        for: 2m
        labels: { severity: page }
        annotations: { summary: "{{ $labels.instance }} does not answer scrapes." }
      - alert: MultifrListsFailing
        expr: >-
          sum(rate(multifr_requests_total{route=~".* /(recommend|rank|similar).*", status=~"5.."}[5m]))
          / sum(rate(multifr_requests_total{route=~".* /(recommend|rank|similar).*"}[5m])) > 0.01
        for: 5m
        labels: { severity: page }
        annotations: { summary: "{{ $value | humanizePercentage }} of requests for lists fail." }
      - alert: MultifrWritesFailing
        expr: sum(rate(multifr_requests_total{route=~"POST /(interactions|users|items)", status=~"5.."}[5m])) > 0
        for: 10m
        labels: { severity: page }
        annotations: { summary: "Writes are refused. The log has the cause, such as a full disk." }
      - alert: MultifrOverloaded
        expr: rate(multifr_shed_requests_total[5m]) > 1
        for: 5m
        labels: { severity: page }
        annotations: { summary: "{{ $labels.instance }} sheds load. Add workers or replicas." }
      - alert: MultifrListsSlow
        expr: >-
          histogram_quantile(0.99,
          sum by (le) (rate(multifr_request_seconds_bucket{route="GET /recommend/{user_id}"}[5m]))) > 0.1
        for: 15m
        labels: { severity: ticket }
        annotations: { summary: "One list in a hundred takes over {{ $value | humanizeDuration }}." }
      - alert: MultifrFault
        expr: multifr_fault > 0
        for: 2m
        labels: { severity: page }
        annotations: { summary: "{{ $labels.instance }} has a fault in: {{ $labels.part }}. Its log has the cause." }
      - alert: MultifrListLogBehind
        expr: multifr_list_log_pending > 50000 or increase(multifr_list_log_dropped_total[10m]) > 0
        for: 2m
        labels: { severity: ticket }
        annotations: { summary: "Lists served by {{ $labels.instance }} do not reach the audit." }
      - alert: MultifrEventsStopped
        expr: max(multifr_last_event_age_seconds) > 3600 and sum(increase(multifr_lists_total{source!="popular"}[1h])) > 100
        labels: { severity: ticket }
        annotations: { summary: "Lists are served, but no event has come for an hour." }
  - name: multifr-training
    rules:
      - alert: MultifrTrainingFailed
        expr: max(multifr_last_job_failed) == 1
        labels: { severity: ticket }
        annotations: { summary: "The last training job failed. GET /train has the cause." }
      - alert: MultifrNoWorker
        expr: max(multifr_jobs{status="queued"}) > 0 and max(multifr_jobs{status="running"}) == 0
        for: 10m
        labels: { severity: ticket }
        annotations: { summary: "Jobs are queued, and no worker takes them." }
      - alert: MultifrModelOld
        expr: max(multifr_version_age_seconds) > 7 * 86400
        labels: { severity: ticket }
        annotations: { summary: "The active version is {{ $value | humanizeDuration }} old." }
  - name: multifr-fairness
    rules:
      - alert: MultifrTargetMissed
        expr: max by (attribute, group, arm) (multifr_target_missed) == 1
        for: 30m
        labels: { severity: ticket }
        annotations: { summary: "The exposure target of {{ $labels.attribute }} {{ $labels.group }} is not met." }
      - alert: MultifrImpressionsStopped
        expr: max by (placement) (multifr_impressions_stopped) > 0
        for: 10m
        labels: { severity: ticket }
        annotations: { summary: "Impressions have stopped for the placement '{{ $labels.placement }}'." }
      - alert: MultifrOverBudget
        expr: max by (arm) (multifr_over_budget) == 1
        for: 30m
        labels: { severity: ticket }
        annotations: { summary: "Fair lists give up more accuracy than the budget. Ease a target, or raise the budget." }
