# Each alert has an entry of its name in docs/runbook.md. A `job` is taken to be one consumer
# group, as it is under the chart's PodMonitor. Rollouts and scaling must fire nothing.
groups:
  - name: pillion
    rules:
      - alert: PillionDown
        # A sidecar that has never answered is known by its container's name. Any other target is
        # one if it was within the hour, or if this alert is already about it.
        expr: |
          up{container="pillion"} == 0
          or up == 0 and on (job, instance) (last_over_time(pillion_build_info[1h]) or ALERTS{alertname="PillionDown"})
          or up{pod!=""} == 0 and on (job, pod) (last_over_time(pillion_build_info[1h]) unless on (job, pod) pillion_build_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ or $labels.pod $labels.instance }} has not answered a scrape for 5 minutes"

      - alert: PillionNoBroker
        expr: pillion_brokers_connected == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ or $labels.pod $labels.instance }} has no connection to Kafka"

      - alert: PillionNotJoined
        expr: pillion_member_info{state="joining"} == 1 and on (job, instance) pillion_brokers_connected > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance_id }} reaches Kafka but cannot join {{ $labels.group }}"

      - alert: PillionFenced
        # A force-deleted pod is fenced by its replacement for a moment.
        expr: pillion_member_info{state="fenced"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Another process is using the instance id {{ $labels.instance_id }}"

      - alert: PillionRebalanceStorm
        # Judged by duration, since the count grows with the group. Restarts count as assigns.
        expr: sum by (namespace, job) (increase(pillion_rebalances_total{kind!="assign"}[5m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "The partitions of {{ $labels.job }} have kept moving for 15 minutes or more"

      - alert: PillionPartitionsLost
        expr: sum by (namespace, job, reason) (increase(pillion_partitions_lost_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} lost partitions with no last commit ({{ $labels.reason }})"

      - alert: PillionCommitsFailing
        # Most rebalances fail one commit, which then passes on retry.
        expr: sum by (namespace, job, reason) (increase(pillion_commit_failures_total[2m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Commits of {{ $labels.job }} keep failing with {{ $labels.reason }}"

      - alert: PillionCommitsStalled
        # A rebalance that waits for an absent member holds commits for one session timeout.
        expr: pillion_uncommitted_age_seconds > 120
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ or $labels.pod $labels.instance }} holds acks that Kafka has not stored"

      - alert: PillionTransactionStuck
        # A broker's failover, or a rebalance that waits for an absent member, takes less.
        expr: pillion_outputs_waiting_seconds > 60
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ or $labels.pod $labels.instance }} holds outputs that Kafka has not committed"

      - alert: PillionPartitionUnreadable
        expr: max without (code) (pillion_partition_limited{code=~"damaged|unreadable|batch_too_large"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.topic }}/{{ $labels.partition }} has stopped at a batch that cannot be read"

      - alert: PillionFetchesFailing
        # With no broker at all, PillionNoBroker says so. An election takes seconds.
        expr: >-
          sum by (namespace, job, topic) (
            pillion_partition_limited{code="fetch_failing"}
            and on (job, instance) pillion_brokers_connected > 0
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} cannot fetch some partitions of {{ $labels.topic }}"

      - alert: PillionRecordStuck
        # Under a backlog the oldest record is old too, but then the lag falls now and then, or
        # a younger record takes its place.
        expr: >-
          pillion_oldest_unsettled_age_seconds > 600
          and resets(pillion_oldest_unsettled_age_seconds[10m]) == 0
          and resets(pillion_partition_lag[10m]) == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "One record has held {{ $labels.topic }}/{{ $labels.partition }} for 10 minutes"

      - alert: PillionLagGrowing
        # Not the lag from the commit, which one stuck key makes grow however well the rest do.
        # `for` outlasts the offset, so that one burst of records does not fire it.
        expr: >-
          sum by (namespace, job, topic) (pillion_partition_backlog - pillion_partition_held_up)
          - sum by (namespace, job, topic) (pillion_partition_backlog offset 10m - pillion_partition_held_up offset 10m) > 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} keeps falling further behind on {{ $labels.topic }}"

      - alert: PillionRetentionNear
        expr: max by (namespace, job, topic, partition) (pillion_partition_retention_used) > 0.5
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "An unsettled record of {{ $labels.topic }}/{{ $labels.partition }} is over halfway to being deleted"

      - alert: PillionMetadataFull
        # Each retry frees the partition for a moment.
        expr: count_over_time(pillion_partition_limited{code="metadata_full"}[5m]) >= 3
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Too many records of {{ $labels.topic }}/{{ $labels.partition }} wait for the rest to flow; set commit.overflow_topic"

      - alert: PillionOverflowFailing
        expr: sum by (namespace, job) (increase(pillion_snapshots_total{outcome="failed"}[2m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} cannot write to commit.overflow_topic"

      - alert: PillionSnapshotLost
        # Most are lost at start, before the first scrape, where `increase` cannot see them.
        expr: >-
          sum by (namespace, job) (
            increase(pillion_snapshots_total{outcome="lost"}[30m]) > 0
            or (pillion_snapshots_total{outcome="lost"} and on (job, instance) time() - process_start_time_seconds < 1800)
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} could not read its progress from commit.overflow_topic, and repeats records"

      - alert: PillionDeadLettersWithheld
        expr: sum by (namespace, job) (max_over_time(pillion_dead_letters_withheld[2m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "More records of {{ $labels.job }} are failing than its dead-letter budget allows"

      - alert: PillionDeadLetterWritesFailing
        expr: sum by (namespace, job) (increase(pillion_dead_letter_failures_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} cannot write to its dead-letter topic"

      - alert: PillionOffsetReset
        # Most resets happen at start, before the first scrape, where `increase` cannot see them.
        expr: >-
          sum by (namespace, job, topic) (
            increase(pillion_offset_resets_total[30m]) > 0
            or (pillion_offset_resets_total and on (job, instance) time() - process_start_time_seconds < 1800)
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: "Records of {{ $labels.topic }} may have been deleted before {{ $labels.job }} read them"
