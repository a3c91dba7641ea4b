# promtool test rules alerts.test.yaml. "0+1x5" is 0 and five steps of 1.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a rollout, a force-deleted pod and a burst of records fire nothing
    interval: 1m
    input_series:
      - {series: 'up{job="billing", instance="a"}', values: 1x10 0 0 1x50}
      - {series: 'pillion_build_info{job="billing", instance="a"}', values: 1x10 stale _ 1x50}
      - {series: 'pillion_brokers_connected{job="billing", instance="a"}', values: 3x12 0 3x50}
      - {series: 'pillion_member_info{job="billing", instance="a", state="joining"}', values: _x13 1 1 stale}
      - {series: 'pillion_member_info{job="billing", instance="a", state="fenced"}', values: _x30 1 stale}
      - {series: 'pillion_rebalances_total{job="billing", instance="b", kind="revoke"}', values: 0x10 2+2x9 20x40}
      - {series: 'pillion_commit_failures_total{job="billing", instance="b", reason="illegal_generation"}', values: 0x10 3+3x9 30x40}
      - {series: 'pillion_uncommitted_age_seconds{job="billing", instance="b"}', values: 0x10 45 0 45 0x50}
      - {series: 'pillion_outputs_waiting_seconds{job="billing", instance="b"}', values: 0x10 45 0 70 0x50}
      - {series: 'pillion_partition_lag{job="billing", instance="b", topic="orders", partition="0"}', values: 10x20 90000-1000x40}
      - {series: 'pillion_partition_backlog{job="billing", instance="b", topic="orders", partition="0"}', values: 10x20 90000-1000x40}
      - {series: 'pillion_partition_held_up{job="billing", instance="b", topic="orders", partition="0"}', values: 0x60}
      - {series: 'pillion_partition_limited{job="billing", instance="b", topic="orders", partition="0", code="metadata_full"}', values: _x20 1 stale}
      - {series: 'pillion_oldest_unsettled_age_seconds{job="billing", instance="b", topic="orders", partition="0"}', values: 0x20 0+60x40}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}

  - name: a sidecar that stops answering is down, and other targets are not ours
    interval: 1m
    input_series:
      - {series: 'up{job="billing", instance="a", pod="billing-0"}', values: 1x2 0x20}
      - {series: 'pillion_build_info{job="billing", instance="a", pod="billing-0"}', values: 1x2 stale}
      - {series: 'up{job="billing", instance="app", pod="billing-1"}', values: 0x20}
      - {series: 'pillion_build_info{job="billing", instance="b", pod="billing-1"}', values: 1x20}
      - {series: 'up{job="database", instance="z"}', values: 0x20}
    alert_rule_test:
      - alertname: PillionDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: billing, instance: a, pod: billing-0}
            exp_annotations: {summary: billing-0 has not answered a scrape for 5 minutes}

  - name: a rollout whose sidecar never starts is down, at a new address or under a new name, for good
    interval: 1m
    input_series:
      - {series: 'pillion_build_info{job="billing", instance="old", pod="billing-0"}', values: 1x2 stale}
      - {series: 'up{job="billing", instance="new", pod="billing-0"}', values: _x3 0x200}
      - {series: 'up{job="billing", instance="b", pod="billing-7f9c", container="pillion"}', values: _x3 0x200}
    alert_rule_test:
      - alertname: PillionDown
        eval_time: 3h
        exp_alerts:
          - exp_labels: {severity: critical, job: billing, instance: new, pod: billing-0}
            exp_annotations: {summary: billing-0 has not answered a scrape for 5 minutes}
          - exp_labels: {severity: critical, job: billing, instance: b, pod: billing-7f9c, container: pillion}
            exp_annotations: {summary: billing-7f9c has not answered a scrape for 5 minutes}

  - name: no broker and no membership are told apart
    interval: 1m
    input_series:
      - {series: 'pillion_brokers_connected{job="billing", instance="a"}', values: 0x20}
      - {series: 'pillion_brokers_connected{job="billing", instance="b"}', values: 1x20}
      - {series: 'pillion_member_info{job="billing", instance="a", instance_id="shop.billing-0", group="g", state="joining"}', values: 1x20}
      - {series: 'pillion_member_info{job="billing", instance="b", instance_id="shop.billing-1", group="g", state="joining"}', values: 1x20}
    alert_rule_test:
      - alertname: PillionNoBroker
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: billing, instance: a}
            exp_annotations: {summary: a has no connection to Kafka}
      - alertname: PillionNotJoined
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: billing, instance: b, instance_id: shop.billing-1, group: g, state: joining}
            exp_annotations: {summary: shop.billing-1 reaches Kafka but cannot join g}

  - name: a member that stays fenced has also lost its partitions
    interval: 1m
    input_series:
      - {series: 'pillion_member_info{job="billing", instance_id="shop.billing-0", state="fenced"}', values: _x5 1x20}
      - {series: 'pillion_partitions_lost_total{job="billing", reason="fenced"}', values: 0x4 4x20}
      - {series: 'pillion_partitions_lost_total{job="billing", reason="evicted"}', values: 0x25}
    alert_rule_test:
      - alertname: PillionFenced
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, job: billing, instance_id: shop.billing-0, state: fenced}
            exp_annotations: {summary: Another process is using the instance id shop.billing-0}
      - alertname: PillionPartitionsLost
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: billing, reason: fenced}
            exp_annotations: {summary: billing lost partitions with no last commit (fenced)}
      - {alertname: PillionPartitionsLost, eval_time: 20m, exp_alerts: []}

  - name: rebalances that do not end are a storm
    interval: 1m
    input_series:
      - {series: 'pillion_rebalances_total{job="billing", instance="a", kind="revoke"}', values: 0+1x30}
    alert_rule_test:
      - alertname: PillionRebalanceStorm
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, job: billing}
            exp_annotations: {summary: The partitions of billing have kept moving for 15 minutes or more}

  - name: commits that never pass are stalled first, and failing later
    interval: 1m
    input_series:
      - {series: 'pillion_commit_failures_total{job="billing", instance="a", reason="group_authorization_failed"}', values: 0+60x20}
      - {series: 'pillion_uncommitted_age_seconds{job="billing", instance="a"}', values: 0+60x20}
    alert_rule_test:
      - alertname: PillionCommitsStalled
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: billing, instance: a}
            exp_annotations: {summary: a holds acks that Kafka has not stored}
      - alertname: PillionCommitsFailing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: billing, reason: group_authorization_failed}
            exp_annotations: {summary: Commits of billing keep failing with group_authorization_failed}

  - name: outputs that keep waiting are a stuck transaction, until it commits
    interval: 1m
    input_series:
      - {series: 'pillion_outputs_waiting_seconds{job="billing", instance="a", pod="billing-0"}', values: 0+60x5 0x5}
      - {series: 'pillion_outputs_waiting_seconds{job="billing", instance="b", pod="billing-1"}', values: 0.01x10}
    alert_rule_test:
      - {alertname: PillionTransactionStuck, eval_time: 2m, exp_alerts: []}
      - alertname: PillionTransactionStuck
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: billing, instance: a, pod: billing-0}
            exp_annotations: {summary: billing-0 holds outputs that Kafka has not committed}
      - {alertname: PillionTransactionStuck, eval_time: 7m, exp_alerts: []}

  - name: a record that holds its partition is stuck, and a slow app's old records are not
    interval: 1m
    input_series:
      - {series: 'pillion_oldest_unsettled_age_seconds{job="billing", topic="orders", partition="3"}', values: 0+60x30}
      - {series: 'pillion_partition_lag{job="billing", topic="orders", partition="3"}', values: 1+5x30}
      - {series: 'pillion_oldest_unsettled_age_seconds{job="billing", topic="orders", partition="4"}', values: 900+10x5 900+10x5 900+10x5}
      - {series: 'pillion_partition_lag{job="billing", topic="orders", partition="4"}', values: 5000+5x30}
    alert_rule_test:
      - alertname: PillionRecordStuck
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: billing, topic: orders, partition: "3"}
            exp_annotations: {summary: One record has held orders/3 for 10 minutes}

  - name: a backlog that grows fires across a change of owner and beside a stuck key, and a stuck key alone does not
    interval: 1m
    input_series:
      - {series: 'pillion_partition_backlog{job="billing", instance="a", topic="orders", partition="0"}', values: 0+9500x14 stale}
      - {series: 'pillion_partition_held_up{job="billing", instance="a", topic="orders", partition="0"}', values: 0+9000x14 stale}
      - {series: 'pillion_partition_backlog{job="billing", instance="b", topic="orders", partition="0"}', values: _x15 142500+9500x15}
      - {series: 'pillion_partition_held_up{job="billing", instance="b", topic="orders", partition="0"}', values: _x15 135000+9000x15}
      - {series: 'pillion_partition_backlog{job="billing", instance="a", topic="refunds", partition="0"}', values: 20+9000x30}
      - {series: 'pillion_partition_held_up{job="billing", instance="a", topic="refunds", partition="0"}', values: 0+9000x30}
    alert_rule_test:
      - alertname: PillionLagGrowing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, job: billing, topic: orders}
            exp_annotations: {summary: billing keeps falling further behind on orders}

  - name: a parked record fires with half of its retention left
    interval: 1m
    input_series:
      - {series: 'pillion_partition_retention_used{job="billing", instance="a", topic="orders", partition="3"}', values: 0.45+0.01x20}
      - {series: 'pillion_partition_retention_used{job="billing", instance="a", topic="orders", partition="4"}', values: 0.01x20}
    alert_rule_test:
      - alertname: PillionRetentionNear
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, job: billing, topic: orders, partition: "3"}
            exp_annotations: {summary: An unsettled record of orders/3 is over halfway to being deleted}

  - name: a full commit names the overflow topic, even if the partition moves now and then
    interval: 1m
    input_series:
      - {series: 'pillion_partition_limited{job="billing", topic="orders", partition="3", code="metadata_full"}', values: 1 1 stale 1 1 1 stale 1}
    alert_rule_test:
      - alertname: PillionMetadataFull
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: billing, topic: orders, partition: "3", code: metadata_full}
            exp_annotations: {summary: Too many records of orders/3 wait for the rest to flow; set commit.overflow_topic}

  - name: snapshots cannot be written, or one was lost before the pod's first scrape
    interval: 1m
    input_series:
      - {series: 'pillion_snapshots_total{job="billing", instance="a", outcome="failed"}', values: 0+30x15}
      - {series: 'pillion_snapshots_total{job="billing", instance="b", outcome="lost"}', values: _x5 1x60}
      - {series: 'process_start_time_seconds{job="billing", instance="b"}', values: _x5 290x60}
    alert_rule_test:
      - alertname: PillionOverflowFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: billing}
            exp_annotations: {summary: billing cannot write to commit.overflow_topic}
      - alertname: PillionSnapshotLost
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: billing}
            exp_annotations: {summary: "billing could not read its progress from commit.overflow_topic, and repeats records"}

  - name: dead letters are withheld, even if the count touches 0 between retries, or cannot be written
    interval: 1m
    input_series:
      - {series: 'pillion_dead_letters_withheld{job="billing"}', values: 40x4 0 40x10}
      - {series: 'pillion_dead_letter_failures_total{job="billing"}', values: 0+1x15}
    alert_rule_test:
      - alertname: PillionDeadLettersWithheld
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: billing}
            exp_annotations: {summary: More records of billing are failing than its dead-letter budget allows}
      - alertname: PillionDeadLetterWritesFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: billing}
            exp_annotations: {summary: billing cannot write to its dead-letter topic}

  - name: damage and a lasting fetch failure fire, and a slow app, an election and an outage do not
    interval: 1m
    input_series:
      - {series: 'pillion_partition_limited{job="billing", instance="a", topic="orders", partition="0", code="damaged"}', values: 1x10}
      - {series: 'pillion_partition_limited{job="billing", instance="a", topic="orders", partition="1", code="app"}', values: 1x10}
      - {series: 'pillion_partition_limited{job="billing", instance="a", topic="orders", partition="2", code="fetch_failing"}', values: _x4 1 stale}
      - {series: 'pillion_partition_limited{job="billing", instance="a", topic="refunds", partition="0", code="fetch_failing"}', values: 1x10}
      - {series: 'pillion_partition_limited{job="billing", instance="b", topic="orders", partition="3", code="fetch_failing"}', values: 1x10}
      - {series: 'pillion_brokers_connected{job="billing", instance="a"}', values: 2x10}
      - {series: 'pillion_brokers_connected{job="billing", instance="b"}', values: 0x10}
    alert_rule_test:
      - alertname: PillionPartitionUnreadable
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: billing, instance: a, topic: orders, partition: "0"}
            exp_annotations: {summary: orders/0 has stopped at a batch that cannot be read}
      - alertname: PillionFetchesFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: billing, topic: refunds}
            exp_annotations: {summary: billing cannot fetch some partitions of refunds}

  - name: an offset reset fires, also when it came before the pod's first scrape
    interval: 1m
    input_series:
      - {series: 'pillion_offset_resets_total{job="billing", instance="a", topic="orders"}', values: 0x4 1x60}
      - {series: 'pillion_offset_resets_total{job="billing", instance="b", topic="refunds"}', values: _x5 1x60}
      - {series: 'process_start_time_seconds{job="billing", instance="b"}', values: _x5 290x60}
    alert_rule_test:
      - alertname: PillionOffsetReset
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: billing, topic: orders}
            exp_annotations: {summary: Records of orders may have been deleted before billing read them}
          - exp_labels: {severity: critical, job: billing, topic: refunds}
            exp_annotations: {summary: Records of refunds may have been deleted before billing read them}
      - {alertname: PillionOffsetReset, eval_time: 40m, exp_alerts: []}
