# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a healthy watch raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="mcscope", instance="w"}', values: 1x5 0 1x20}
      - {series: 'up{job="other", instance="x"}', values: 0x26}
      - {series: 'mcscope_messages_duplicated_total{group="g", point="a", place="wire"}', values: 0x26}
      - {series: 'mcscope_capture_dropped_packets_total{point="a"}', values: 0x26}
      - {series: 'mcscope_incidents_open{severity="error"}', values: 0x5 1 0x20}
      - {series: 'mcscope_incidents_open{severity="info"}', values: 1x26}
      - {series: 'mcscope_hosts{instance="w"}', values: 50x26}
      - {series: 'mcscope_hosts_connected{instance="w"}', values: 50 50 49x3 50x20}
      - {series: 'mcscope_watermark_age_seconds{instance="w"}', values: 2x5 70 2x20}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 26m, exp_samples: []}

  - name: a first loss at two points is one alert, which ends, and a second loss raises it again
    interval: 1m
    input_series:
      - series: 'mcscope_messages_missing_total{group="g", point="a", place="wire", cause="fabric-loss"}'
        values: _x10 7x19 9x9
      - series: 'mcscope_messages_missing_total{group="g", point="b", place="wire", cause="fabric-loss"}'
        values: _x10 7x29
    alert_rule_test:
      - {alertname: McscopeMessagesMissing, eval_time: 9m}
      - alertname: McscopeMessagesMissing
        eval_time: 10m
        exp_alerts: &missing
          - exp_labels: {severity: critical, group: g, cause: fabric-loss}
            exp_annotations: {summary: 'Messages of g went missing: fabric-loss'}
      - {alertname: McscopeMessagesMissing, eval_time: 16m}
      - {alertname: McscopeMessagesMissing, eval_time: 30m, exp_alerts: *missing}

  - name: the same loss after a restart of the watch is a new one
    interval: 1m
    input_series:
      - series: 'mcscope_messages_missing_total{group="g", point="a", place="wire", cause="fabric-loss"}'
        values: 7x9 stale _x19 7x9
    alert_rule_test:
      - {alertname: McscopeMessagesMissing, eval_time: 29m}
      - {alertname: McscopeMessagesMissing, eval_time: 31m, exp_alerts: *missing}

  - name: a loss in the folded series counts too
    interval: 1m
    input_series:
      - {series: 'mcscope_messages_missing_total{folded="true"}', values: 3x9 4}
    alert_rule_test:
      - alertname: McscopeMessagesMissing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, folded: 'true'}
            exp_annotations: {summary: 'Messages of a group went missing: see the log'}

  - name: each other fault raises its alert
    interval: 1m
    input_series:
      - {series: 'mcscope_messages_duplicated_total{group="g", point="a", place="wire"}', values: 0x8 5 5}
      - {series: 'mcscope_joins_refused_total{cause="mlid-exhausted"}', values: _x9 1 1}
      - {series: 'mcscope_incidents_open{instance="w", severity="error"}', values: 0x8 1 1}
      - {series: 'mcscope_capture_dropped_packets_total{point="a"}', values: 0x8 90 90}
      - {series: 'mcscope_hosts{instance="w"}', values: 50x10}
      - {series: 'mcscope_hosts_connected{instance="w"}', values: 50x4 48x5}
      - {series: 'mcscope_watermark_age_seconds{instance="w"}', values: 2x6 62+60x3}
      - {series: 'up{job="mcscope", instance="v"}', values: 1x7 0x2}
    alert_rule_test:
      - alertname: McscopeMessagesDuplicated
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, group: g}
            exp_annotations: {summary: Messages of g arrived twice}
      - alertname: McscopeJoinsRefused
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, cause: mlid-exhausted}
            exp_annotations: {summary: 'The subnet administrator refused joins: mlid-exhausted'}
      - alertname: McscopeIncidentOpen
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: w}
            exp_annotations: {summary: A fault has lasted for over a minute; the log of w names it}
      - alertname: McscopeCaptureDropping
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, point: a}
            exp_annotations: {summary: The capture at a drops packets}
      - alertname: McscopeHostsDisconnected
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: w}
            exp_annotations: {summary: No agent delivers on 2 of the hosts of w}
      - alertname: McscopeAnalysisBehind
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: w}
            exp_annotations: {summary: The analysis of w is over a minute behind}
      - alertname: McscopeDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: mcscope, instance: v}
            exp_annotations: {summary: The watch at v does not answer}
