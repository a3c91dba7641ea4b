use std::collections::BTreeSet;

use super::*;

#[test]
fn the_delay_doubles_with_jitter_up_to_the_greatest() {
    let mut script = Script::new("a");
    let mut batch = script.lend(WANT);
    for least in [1, 2, 4, 8, 16, 32, 48, 48] {
        let (nacked_at, least) = (script.now, SECOND * least);
        script.answer(batch.receipt, &NACK);
        batch = script.await_batch(WANT).unwrap();
        let delay = script.now - nacked_at;
        assert!(
            least <= delay && delay <= least * 5 / 4,
            "{delay:?} for {least:?}"
        );
    }
}

#[test]
fn records_nacked_one_by_one_do_not_come_back_together() {
    let mut script = Script::new("abcd");
    let batch = script.take(WANT, &[0, 1, 2, 3]);
    (0..4).for_each(|index| script.answer(batch.for_record(index), &NACK));
    assert_eq!(script.await_batch(WANT).unwrap().records.len(), 1);
}

#[test]
fn a_nack_may_name_its_own_delay() {
    let mut script = Script::new("a");
    let batch = script.take(WANT, &[0]);
    let (nacked_at, delay) = (script.now, 10 * MINUTE);
    script.answer(
        batch,
        &Answer::Nack {
            delay: Some(delay),
            reason: None,
            unavailable: false,
        },
    );
    script.await_batch(WANT).unwrap();
    assert_eq!(script.now - nacked_at, delay);
}

#[test]
fn listed_delays_follow_the_failures_and_the_last_repeats() {
    let settings = with_route(|it| it.retry.delays = vec![MINUTE, 10 * MINUTE]);
    let mut script = Script::with(settings, "a");
    let mut batch = script.lend(WANT);
    for (failures, delay) in [(1, MINUTE), (2, 10 * MINUTE), (3, 10 * MINUTE)] {
        let nacked_at = script.now;
        script.answer(batch.receipt, &NACK);
        batch = script.await_batch(WANT).unwrap();
        assert_eq!(
            (batch.records[0].failures, script.now - nacked_at),
            (failures, delay)
        );
    }
}

#[test]
fn the_good_records_of_a_batch_that_fails_whole_do_not_wait_for_each_halving() {
    let want = Want {
        max_records: 5_000,
        ..WANT
    };
    for bad in [0, 1, 1_234, 2_499, 2_500, 3_333, 4_999] {
        let mut script = Script::new(&unkeyed(5_000));
        let (began, mut acked) = (script.now, 0);
        while acked < 4_999 {
            let batch = script.await_batch(want).unwrap();
            let has_bad = offsets(&batch).contains(&bad);
            script.answer(batch.receipt, if has_bad { &NACK } else { &Answer::Ack });
            acked += batch.records.len() * usize::from(!has_bad);
            script.pass(Duration::from_millis(50));
        }
        assert!(
            script.now - began < 8 * SECOND,
            "{bad}: {:?}",
            script.now - began
        );
    }
}

#[test]
fn an_expired_lease_sends_its_records_back_after_a_delay() {
    let mut script = Script::new("a");
    script.take(WANT, &[0]);
    script.pass(LEASE);
    script.expect(WANT, &[]);
    script.pass(2 * SECOND);
    assert_eq!(script.lend(WANT).records[0].attempt, 2);
}

#[test]
fn a_record_is_charged_when_nacked_by_its_own_receipt() {
    let mut script = Script::with_dead_letters(1, 10, "aab");
    let batch = script.take(RUNS, &[0, 1, 2]);
    script.answer(batch.for_record(0), &NACK);
    assert_eq!(script.write_letters(), [0], "and not the record behind it");
}

#[test]
fn a_record_is_charged_when_it_fails_in_a_batch_of_one() {
    let mut script = Script::with_dead_letters(1, 10, "ab");
    let nacked = script.take(ONE, &[0]);
    script.take(ONE, &[1]);
    script.answer(nacked, &NACK);
    script.pass(LEASE);
    assert_eq!(script.write_letters(), [0, 1]);
}

#[test]
fn a_batch_that_fails_whole_comes_back_in_halves_and_nobody_is_charged() {
    let mut script = Script::with_dead_letters(1, 10, "abcdefgh");
    for offsets in [
        &[0, 1, 2, 3, 4, 5, 6, 7][..],
        &[0, 1, 2, 3],
        &[4, 5, 6, 7],
        &[0, 1],
    ] {
        let batch = script.take(WANT, offsets);
        script.answer(batch, &NACK);
        script.pass(MINUTE);
    }
    assert!(script.write_letters().is_empty());
    for offsets in [&[2, 3][..], &[4, 5], &[6, 7], &[0], &[1]] {
        let batch = script.take(WANT, offsets);
        script.ack(batch);
    }
}

#[test]
fn one_record_in_a_hundred_that_kills_the_worker_is_alone_dead_lettered() {
    let shapes = [
        (unkeyed(100), WANT),
        ("a".repeat(100), RUNS),
        ("abcde".repeat(20), RUNS),
    ];
    for (keys, want) in shapes {
        for poison in 0..100 {
            let mut script = Script::with_dead_letters(5, 10, &keys);
            let (mut acked, mut dead) = (BTreeSet::new(), Vec::new());
            let mut largest = 0;
            while let Some(batch) = script.await_batch(want) {
                if offsets(&batch).contains(&poison) {
                    largest = largest.max(batch.records.len());
                    script.pass(LEASE);
                } else {
                    acked.extend(offsets(&batch));
                    script.ack(batch.receipt);
                }
                dead.extend(script.write_letters());
            }
            assert_eq!((largest, dead, acked.len()), (100, vec![poison], 99));
            assert_eq!(script.commit(), Progress::at(100));
        }
    }
}

#[test]
fn unavailable_charges_nothing_and_splits_nothing() {
    let mut script = Script::with_dead_letters(1, 10, "abcd");
    for _ in 0..3 {
        let batch = script.lend(WANT);
        assert_eq!(batch.records.len(), 4);
        script.answer(batch.receipt.for_record(0), &UNAVAILABLE);
        script.answer(batch.receipt, &UNAVAILABLE);
        script.pass(MINUTE);
    }
    assert!(script.write_letters().is_empty());
}

#[test]
fn a_drain_charges_nothing() {
    let mut script = Script::with_dead_letters(1, 10, "ab");
    let nacked = script.take(ONE, &[0]);
    script.take(ONE, &[1]);
    script.engine.drain(script.now, &[id(0)]);
    script.answer(nacked, &NACK);
    assert!(!script.engine.is_drained(&[id(0)]));
    script.pass(LEASE);
    assert!(script.engine.is_drained(&[id(0)]));
    assert!(script.write_letters().is_empty());
}

#[test]
fn failures_and_delays_outlive_a_restart_under_any_ordering() {
    for ordering in [Ordering::Key, Ordering::Partition, Ordering::None] {
        let settings = with_route(|it| it.ordering = ordering);
        let mut script = Script::with(settings.clone(), "a");
        for failures in 0..3 {
            let batch = script.await_batch(WANT).unwrap();
            assert_eq!(
                (batch.records[0].attempt, batch.records[0].failures),
                (1, failures)
            );
            let later = Answer::Nack {
                delay: Some(60 * MINUTE),
                reason: None,
                unavailable: false,
            };
            script.answer(batch.receipt, &later);
            script.engine.drain(script.now, &[id(0)]);
            script.store_due();
            script.restart(settings.clone());
            script.pass(59 * MINUTE);
            script.expect(WANT, &[]);
        }
    }
}

#[test]
fn with_no_dead_letter_topic_a_record_is_retried_for_ever() {
    let mut script = Script::new("aa");
    for attempt in 1..=1_000 {
        let batch = script.await_batch(WANT).unwrap();
        assert_eq!(
            (batch.records[0].offset, batch.records[0].attempt),
            (0, attempt)
        );
        script.answer(batch.receipt, &NACK);
    }
    assert!(script.engine.poll_letter().is_none());
    assert_eq!(script.commit_point(), 0);
}
