# Alert rules for a cluster whose nodes are the targets of one job. docs/monitoring.md explains the metrics.
groups:
  - name: millrace-data-at-risk
    rules:
      - alert: MillraceNoQuorum
        expr: max by (job) (millrace_controllers_reachable) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: No node reaches a majority of the controllers
          action: Start the controllers that are down, or mend the network. Until then partitions and lag are not reported.
      - alert: MillracePartitionsLeaderless
        expr: max by (job, topic) (millrace_partitions_leaderless) > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.topic }} can be neither read nor written"
          action: Bring back a node that had them in sync. sys.partitions lists their replicas.
      - alert: MillraceBelowMinInSync
        expr: max by (job, topic) (millrace_partitions_below_min_in_sync) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.topic }} refuse writes"
          action: Bring their replicas back. Lowering min_in_sync lets writes go on with fewer copies.
      - alert: MillraceWritesRefused
        expr: millrace_writes_refused == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} takes no rows: {{ $labels.reason }}"
          action: Free space on a full disk, and writes resume. After a failure, check the disk and restart the node.
      - alert: MillraceUnreadRowsExpiring
        # Less time is left than the rows have waited, so half of the retention is gone.
        expr: min by (job, group, topic) (millrace_consumer_expiry_seconds - millrace_consumer_lag_seconds) < 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Rows of {{ $labels.topic }} will expire before {{ $labels.group }} reads them"
          action: Raise the topic's retention now, then restart or add consumers. Drop the group if nothing uses it.
      - alert: MillraceSinkFailed
        expr: max by (job, sink) (millrace_sink_state{state="failed"}) == 1
        labels: {severity: critical}
        annotations:
          summary: "Sink {{ $labels.sink }} has stopped"
          action: Read last_error in sys.sinks. Mend the cause or SEEK past the row, then ALTER SINK … RESUME.
      - alert: MillraceStorageErrors
        expr: sum by (job, instance) (increase(millrace_errors_total{class=~"58|XX"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Statements on {{ $labels.instance }} meet damaged files, I/O errors or internal errors"
          action: The node's log names any file. Stop the node and run millrace inspect on its directory.

  - name: millrace-trouble-ahead
    rules:
      - alert: MillraceNodeUnreachable
        expr: up{job="millrace"} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} answers no scrape"
          action: Check its machine, and start it again.
      - alert: MillraceNodeNotReady
        expr: millrace_ready == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is running but not ready"
          action: Its /readyz gives the cause.
      - alert: MillraceUnderReplicated
        expr: max by (job, topic) (millrace_partitions_under_replicated) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.topic }} lack a replica"
          action: Look in sys.nodes for a node that is down. If none is, look for a slow disk or link. Stop no other node.
      - alert: MillraceDiskFilling
        expr: |
          millrace_disk_free_bytes / millrace_disk_size_bytes < 0.1
          or predict_linear(millrace_disk_free_bytes[1h], 4 * 3600) < 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.disk }} disk of {{ $labels.instance }} is nearly full, or will be in four hours"
          action: Add space, or lower retention or local_retention on the topics that lead millrace_log_bytes.
      - alert: MillraceConversionBehind
        expr: max by (job, topic) (millrace_conversion_backlog_seconds) > 1800
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Segments of {{ $labels.topic }} are not turning into Parquet, so its log grows"
          action: Look for errors of the history store in the log, for an old transaction, and for a lack of spare CPU.
      - alert: MillraceBackupOld
        expr: max by (job) (millrace_backup_age_seconds) > 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A restore would lose over an hour of commits
          action: Look for errors of the history store in the log, and for partitions that have no leader.
      - alert: MillraceConsumerBehind
        expr: max by (job, group, topic) (millrace_consumer_lag_seconds) > 900
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} is {{ $value | humanizeDuration }} behind in {{ $labels.topic }}"
          action: sys.consumer_lag shows which partitions, and whether a member has them. A group's delay counts as lag.
      - alert: MillraceLagUnknown
        expr: max by (job, group) (millrace_consumer_lag_known) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The lag of {{ $labels.group }} cannot be measured, so no alert covers it"
          action: Look in sys.consumer_lag for the partitions that do not answer.
      - alert: MillraceDeadLetters
        expr: sum by (job, sink) (increase(millrace_sink_dead_letters_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Sink {{ $labels.sink }} is setting rows aside"
          action: Its dead_letter topic has each row with its error. Mend them, and produce them again.
      - alert: MillraceOldTransaction
        expr: millrace_oldest_transaction_seconds > 300
        labels: {severity: warning}
        annotations:
          summary: "A transaction on {{ $labels.instance }} holds consumers back"
          action: Find its pid in sys.transactions, and end it with pg_terminate_backend.
      - alert: MillraceSlowDisk
        expr: histogram_quantile(0.99, rate(millrace_fsync_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Syncs on {{ $labels.instance }} are slow, and every commit waits for them"
          action: Check the disk's health, and what else uses it.
      - alert: MillraceNearConnectionLimit
        expr: millrace_sessions / millrace_sessions_limit > 0.9 or process_open_fds{job="millrace"} / process_max_fds > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is running out of connections or open files"
          action: pg_stat_activity shows who holds them. Pool connections, or raise --max-connections and ulimit -n.
      - alert: MillraceFailedLogins
        expr: sum by (job) (rate(millrace_failed_logins_total[5m])) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Logins keep failing
          action: Look for a client with an old password, or for someone who is guessing.
