# Prometheus's alert rules for `mcscope watch --metrics`, scraped as the job "mcscope".
#
# A series with a cause begins at its first fault, which increase() does not see. So one that was not there
# five minutes ago counts whole. That repeats an old fault's alert after scrapes have failed, and never hides a new one.
groups:
  - name: mcscope
    rules:
      - alert: McscopeMessagesMissing
        expr: |
          max without (point, place) (
            (mcscope_messages_missing_total unless mcscope_messages_missing_total offset 5m)
            or increase(mcscope_messages_missing_total[5m])
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: 'Messages of {{ or $labels.group "a group" }} went missing: {{ or $labels.cause "see the log" }}'

      - alert: McscopeMessagesDuplicated
        expr: max without (point, place) (increase(mcscope_messages_duplicated_total[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: 'Messages of {{ or $labels.group "a group" }} arrived twice'

      - alert: McscopeJoinsRefused
        expr: |
          (
            (mcscope_joins_refused_total unless mcscope_joins_refused_total offset 5m)
            or increase(mcscope_joins_refused_total[5m])
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: 'The subnet administrator refused joins: {{ or $labels.cause "see the log" }}'

      # Such as a feed that has fallen silent, of which no message is known to be missing.
      - alert: McscopeIncidentOpen
        expr: sum without (severity) (mcscope_incidents_open{severity="error"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: 'A fault has lasted for over a minute; the log of {{ $labels.instance }} names it'

      # The rest say that a fault might go unseen.
      - alert: McscopeCaptureDropping
        expr: increase(mcscope_capture_dropped_packets_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: 'The capture at {{ or $labels.point "a point" }} drops packets'

      - alert: McscopeHostsDisconnected
        expr: mcscope_hosts - mcscope_hosts_connected > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'No agent delivers on {{ $value }} of the hosts of {{ $labels.instance }}'

      - alert: McscopeAnalysisBehind
        expr: mcscope_watermark_age_seconds > 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'The analysis of {{ $labels.instance }} is over a minute behind'

      - alert: McscopeDown
        expr: up{job="mcscope"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'The watch at {{ $labels.instance }} does not answer'
