# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
tests:
  - name: a cluster that is well raises nothing, nor does a short failover
    interval: 1m
    input_series:
      - {series: 'millrace_controllers_reachable{job="millrace",instance="a"}', values: 1x30}
      - {series: 'millrace_partitions_under_replicated{job="millrace",instance="a",topic="t"}', values: 0 3 3 0x27}
      - {series: 'millrace_consumer_lag_seconds{job="millrace",instance="a",group="g",topic="t"}', values: 5x30}
      - {series: 'millrace_consumer_expiry_seconds{job="millrace",instance="a",group="g",topic="t"}', values: 595x30}
      - {series: 'millrace_sink_dead_letters_total{job="millrace",instance="a",sink="s"}', values: 7x30}
      - {series: 'millrace_disk_free_bytes{job="millrace",instance="a",disk="data"}', values: 500x30}
      - {series: 'millrace_disk_size_bytes{job="millrace",instance="a",disk="data"}', values: 1000x30}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[30m])', eval_time: 30m, exp_samples: []}

  - name: two nodes that report the same partitions raise one alert
    interval: 1m
    input_series:
      - {series: 'millrace_partitions_leaderless{job="millrace",instance="a",topic="t"}', values: 0 2x5}
      - {series: 'millrace_partitions_leaderless{job="millrace",instance="b",topic="t"}', values: 0 2x5}
    alert_rule_test:
      - alertname: MillracePartitionsLeaderless
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: millrace, topic: t, severity: critical}
            exp_annotations:
              summary: 2 partitions of t can be neither read nor written
              action: Bring back a node that had them in sync. sys.partitions lists their replicas.

  - name: one node that is cut off is no loss of quorum
    interval: 1m
    input_series:
      - {series: 'millrace_controllers_reachable{job="millrace",instance="a"}', values: 0x10}
      - {series: 'millrace_controllers_reachable{job="millrace",instance="b"}', values: 1x4 0x5}
    promql_expr_test:
      - {expr: 'count(ALERTS)', eval_time: 4m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 7m
        exp_samples: [{labels: '{alertname="MillraceNoQuorum"}', value: 1}]

  - name: a group that has stopped is reported while there is time left
    interval: 1m
    input_series:
      - {series: 'millrace_consumer_lag_seconds{job="millrace",instance="a",group="g",topic="t"}', values: 0+60x10}
      - {series: 'millrace_consumer_expiry_seconds{job="millrace",instance="a",group="g",topic="t"}', values: 600-60x10}
    promql_expr_test:
      - {expr: 'count(ALERTS)', eval_time: 5m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 7m
        exp_samples: [{labels: '{alertname="MillraceUnreadRowsExpiring"}', value: 1}]

  - name: every other rule fires on its trouble
    interval: 1m
    input_series:
      - {series: 'up{job="millrace",instance="b"}', values: 0x20}
      - {series: 'millrace_ready{job="millrace",instance="a"}', values: 0x20}
      - {series: 'millrace_partitions_below_min_in_sync{job="millrace",instance="a",topic="t"}', values: 1x20}
      - {series: 'millrace_partitions_under_replicated{job="millrace",instance="a",topic="t"}', values: 1x20}
      - {series: 'millrace_writes_refused{job="millrace",instance="a",reason="disk_full"}', values: 1x20}
      - {series: 'millrace_sink_state{job="millrace",instance="a",sink="s",state="failed"}', values: 1x20}
      - {series: 'millrace_errors_total{job="millrace",instance="a",class="XX"}', values: 0x18 1 1}
      - {series: 'millrace_disk_free_bytes{job="millrace",instance="a",disk="data"}', values: 900-10x20}
      - {series: 'millrace_disk_size_bytes{job="millrace",instance="a",disk="data"}', values: 1000x20}
      - {series: 'millrace_conversion_backlog_seconds{job="millrace",instance="a",topic="t"}', values: 1800+60x20}
      - {series: 'millrace_consumer_lag_seconds{job="millrace",instance="a",group="g",topic="t"}', values: 900+60x20}
      - {series: 'millrace_consumer_lag_known{job="millrace",instance="a",group="h"}', values: 0x20}
      - {series: 'millrace_sink_dead_letters_total{job="millrace",instance="a",sink="s"}', values: 0x18 1 1}
      - {series: 'millrace_oldest_transaction_seconds{job="millrace",instance="a"}', values: 0+60x20}
      - {series: 'millrace_fsync_seconds_bucket{job="millrace",instance="a",le="0.5"}', values: 0+90x20}
      - {series: 'millrace_fsync_seconds_bucket{job="millrace",instance="a",le="1.0"}', values: 0+100x20}
      - {series: 'millrace_fsync_seconds_bucket{job="millrace",instance="a",le="+Inf"}', values: 0+100x20}
      - {series: 'millrace_sessions{job="millrace",instance="a"}', values: 1900x20}
      - {series: 'millrace_sessions_limit{job="millrace",instance="a"}', values: 2000x20}
      - {series: 'millrace_failed_logins_total{job="millrace",instance="a"}', values: 0+120x20}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 20m
        exp_samples: [{labels: '{}', value: 16}]
