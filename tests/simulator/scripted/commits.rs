use pillion::engine::{CommitError, NotStored};

use super::*;

fn timed_out() -> Result<(), CommitError> {
    Err(CommitError::Other("timed out".into()))
}

#[test]
fn answers_during_a_commit_merge_into_the_next() {
    let mut script = Script::new("abc");
    let batch = script.take(WANT, &[0, 1, 2]);
    script.ack(batch.for_record(0));
    assert_eq!(script.next_commit().unwrap().offset, 1);
    for index in 1..3 {
        script.ack(batch.for_record(index));
        assert!(script.next_commit().is_none());
    }
    script.engine.handle_commit(script.now, Ok(()));
    assert_eq!(script.commit(), Progress::at(3));
    assert!(script.next_commit().is_none());
}

#[test]
fn a_commit_waits_for_the_interval_unless_a_watch_or_a_drain_waits_for_it() {
    for is_drain in [false, true] {
        let mut script = Script::new("a");
        let batch = script.take(WANT, &[0]);
        script.ack(batch);
        assert!(script.engine.poll_commit(script.now).is_none());
        if is_drain {
            script.engine.drain(script.now, &[id(0)]);
        } else {
            script
                .engine
                .handle_ack_and_watch(script.now, &[batch])
                .unwrap();
        }
        assert!(script.engine.poll_commit(script.now).is_some());
    }
}

#[test]
fn a_failed_commit_is_reported_and_retried_with_fresh_state() {
    let mut script = Script::new("ab");
    let batch = script.take(WANT, &[0, 1]);
    let watch = script
        .engine
        .handle_ack_and_watch(script.now, &[batch.for_record(0)])
        .unwrap();
    script.next_commit().unwrap();
    script.engine.handle_commit(script.now, timed_out());
    let failed = NotStored::CommitFailed("timed out".into());
    assert_eq!(script.engine.poll_watch(watch), Some(Err(failed)));
    assert!(!script.engine.is_committed(&[id(0)]));
    script.ack(batch);
    assert_eq!(script.commit(), Progress::at(2));
    assert_eq!(script.engine.snapshot(script.now).commit_error, None);
}

#[test]
fn a_failed_commit_is_not_retried_after_its_ownership_ends() {
    let mut script = Script::new("a");
    let batch = script.take(WANT, &[0]);
    let watch = script
        .engine
        .handle_ack_and_watch(script.now, &[batch])
        .unwrap();
    script.next_commit().unwrap();
    script.assign(0, Progress::at(0));
    script.engine.handle_commit(script.now, timed_out());
    assert!(script.next_commit().is_none());
    assert_eq!(
        script.engine.poll_watch(watch),
        Some(Err(NotStored::OwnershipEnded))
    );
}

#[test]
fn the_commit_point_passes_compacted_offsets_and_transaction_markers() {
    let mut script = Script::new("");
    script.feed(0, 5, "a");
    script.catch_up(9);
    assert_eq!(script.commit(), Progress::at(5));
    let batch = script.take(WANT, &[5]);
    script.ack(batch);
    assert_eq!(script.commit(), Progress::at(9));
    assert_eq!(
        script.engine.snapshot(script.now).partitions[0].lag,
        Some(0)
    );
}

#[test]
fn one_stuck_record_holds_the_commit_point_and_is_all_that_is_remembered() {
    let mut script = Script::new("a");
    script.take(ONE, &[0]);
    for from in (1..50_001).step_by(100) {
        script.feed(0, from, &unkeyed(100));
        script.ack_all();
    }
    assert!(script.engine.snapshot(script.now).buffer_bytes < 1_000);
    assert_eq!(script.commit(), progress(0, &[(1, 50_001)]));
}

#[test]
fn the_next_owner_passes_over_acks_past_a_gap_and_carries_them_forward() {
    let mut script = Script::new("");
    script.assign(0, progress(0, &[(1, 3), (4, 6), (8, 9)]));
    script.feed(0, 0, "abcde");
    let batch = script.take(WANT, &[0, 3]);
    script.ack(batch.for_record(0));
    assert_eq!(script.commit(), progress(3, &[(4, 6), (8, 9)]));
    script.ack(batch);
    assert_eq!(script.commit(), progress(6, &[(8, 9)]));
}

#[test]
fn a_seek_discards_acks_past_a_gap() {
    let mut script = Script::new("");
    script.assign(0, progress(1, &[(2, 4)]));
    let watch = script
        .engine
        .handle_seek(script.now, &[(id(0), Position::at(1))]);
    assert_eq!(script.engine.poll_watch(watch), None);
    assert_eq!(script.commit(), Progress::at(1));
    assert_eq!(script.engine.poll_watch(watch), Some(Ok(())));
    script.feed(0, 1, "abc");
    script.expect(WANT, &[1, 2, 3]);
}

#[test]
fn a_reset_to_the_start_discards_acks_past_a_gap() {
    let mut script = Script::new("");
    script.assign(0, progress(1, &[(2, 4)]));
    assert!(script.feed(0, 0, "abcd"));
    assert_eq!(script.commit(), Progress::at(0));
    script.expect(WANT, &[0, 1, 2, 3]);
}

#[test]
fn a_truncation_loses_no_unsettled_record_below_the_cut() {
    let mut script = Script::new("abcdef");
    let before = script.take(WANT, &[0, 1, 2, 3, 4, 5]);
    script.ack(before.for_record(0));
    script.ack(before.for_record(4));
    assert!(script.feed(0, 3, "xy"));
    assert_eq!(
        script.try_answer(before, &Answer::Ack),
        Some(Refusal::Stale)
    );
    assert_eq!(script.commit(), Progress::at(1));
    script.expect(WANT, &[1, 2, 3, 4]);
}

#[test]
fn acks_past_the_end_of_a_truncated_log_do_not_skip_new_records() {
    let mut script = Script::new("");
    script.assign(0, progress(0, &[(1, 9)]));
    script.feed(0, 0, "ab");
    assert!(script.catch_up(2));
    script.feed(0, 2, "c");
    script.expect(WANT, &[0, 2]);
}

#[test]
fn an_earlier_owners_acks_do_not_cover_records_of_a_later_epoch() {
    let mut script = Script::new("");
    script.assign(0, progress(0, &[(1, 9)]));
    assert!(!script.feed(0, 0, "abc"));
    assert_eq!(script.commit(), progress(0, &[(1, 9)]));
    assert!(script.feed_at_epoch(0, 3, "xy", 1));
    script.expect(WANT, &[0, 3, 4]);
    let commit = script.next_commit().unwrap();
    assert_eq!(script.ranges_of(commit.clone()), progress(0, &[(1, 3)]));
    assert_eq!(commit.leader_epoch, Some(1));
}

#[test]
fn a_quiet_commit_is_renewed_and_is_never_counted_as_waiting() {
    let mut script = Script::new("");
    script.pass(5 * SECOND);
    let renewal = script.engine.poll_commit(script.now).unwrap().remove(0);
    assert_eq!((renewal.offset, renewal.is_renewal), (0, true));
    assert!(script.engine.is_committed(&[id(0)]));
    script.engine.handle_commit(script.now, Ok(()));
    assert!(script.engine.poll_commit(script.now + 4 * SECOND).is_none());
}

#[test]
fn an_offset_that_retention_removed_resumes_at_the_earliest_one_left() {
    let mut script = Script::new("");
    script.assign(0, progress(3, &[(5, 8)]));
    script.feed(0, 100, "a");
    assert_eq!(script.commit(), Progress::at(100));
}

/// Acks the odd offsets of a batch, and sends the rest back for an hour.
fn ack_every_other(script: &mut Script, batch: &Batch) {
    let later = Answer::Nack {
        delay: Some(60 * MINUTE),
        reason: None,
        unavailable: true,
    };
    for (_, lent, receipt) in batch.iter() {
        script.answer(
            receipt,
            if lent.offset % 2 == 1 {
                &Answer::Ack
            } else {
                &later
            },
        );
    }
}

#[test]
fn at_the_metadata_limit_nothing_more_is_lent_and_nothing_is_cut() {
    let mut script = Script::new(&unkeyed(40_000));
    let mut lent = 0;
    while let Some(batch) = script.try_lend(Want {
        max_records: 10_000,
        ..WANT
    }) {
        lent += batch.records.len();
        ack_every_other(&mut script, &batch);
    }
    assert!((20_000..25_000).contains(&lent), "{lent}");
    assert_eq!(script.limit(), Some(Limit::MetadataFull));
    let commit = script.next_commit().unwrap();
    assert!(commit.metadata.len() <= 4096);
    let heads = metadata_of(&commit).progress.heads;
    assert!(
        heads
            .iter()
            .map(|head| head.offset)
            .eq((0..lent as i64).step_by(2))
    );
    script.engine.handle_commit(script.now, Ok(()));

    script.pass(60 * MINUTE);
    script.ack_all();
    assert_eq!(script.commit(), Progress::at(40_000));
}

#[test]
fn nothing_is_lent_until_the_broker_has_shown_how_much_metadata_it_takes() {
    for (limit, least_lent) in [(4096, 4_000), (200, 400), (0, 1)] {
        let mut script = Script::new("");
        script.engine = Engine::new(defaults(), Clock::new(script.now, script.wall));
        script
            .engine
            .handle_assigned(script.now, id(0), Start::default());
        script.feed(0, 0, &unkeyed(4_000));
        loop {
            script.expect(WANT, &[]);
            let commit = script.engine.poll_commit(script.now).unwrap().remove(0);
            if commit.metadata.len() <= limit {
                script.stored = Some(commit);
                break script.engine.handle_commit(script.now, Ok(()));
            }
            (script.engine).handle_commit(script.now, Err(CommitError::MetadataTooLarge));
        }

        let batch = script.lend(Want {
            max_records: 4_000,
            ..WANT
        });
        assert!(batch.records.len() >= least_lent);
        ack_every_other(&mut script, &batch);
        script.pass(SECOND);
        script.store_due();
        let commit = script.stored.clone().unwrap();
        assert!(commit.metadata.len() <= limit);
        assert_eq!(
            script.ranges_of(commit).settled.len(),
            batch.records.len() / 2
        );
    }
}

#[test]
fn a_broker_that_takes_no_commit_holds_lending_up_for_one_second() {
    let mut script = Script::new("");
    script.engine = Engine::new(defaults(), Clock::new(script.now, script.wall));
    script
        .engine
        .handle_assigned(script.now, id(0), Start::default());
    script.feed(0, 0, "ab");
    script.expect(WANT, &[]);
    script.pass(SECOND);
    script.expect(WANT, &[0, 1]);
}
