use super::*;

/// Lends these offsets, and lets the lease and the retry delay run out.
#[track_caller]
fn expired(script: &mut Script, want: Want, offsets: &[i64]) -> Receipt {
    let receipt = script.take(want, offsets);
    script.pass(LEASE + MINUTE);
    receipt
}

#[test]
fn a_late_ack_settles_the_record() {
    let mut script = Script::new("a");
    let late = expired(&mut script, WANT, &[0]);
    script.ack(late);
    script.expect(WANT, &[]);
    assert_eq!(script.commit(), Progress::at(1));
}

#[test]
fn a_late_ack_does_not_free_the_lane_of_the_batch_that_holds_it_now() {
    let mut script = Script::new("aa");
    let late = expired(&mut script, WANT, &[0]);
    let holder = script.take(WANT, &[0]);
    script.ack(late);
    script.expect(WANT, &[]);
    script.ack(holder);
    script.expect(WANT, &[1]);
}

#[test]
fn a_late_nack_keeps_a_later_ack_of_the_batch_from_settling_it() {
    let mut script = Script::new("ab");
    let late = expired(&mut script, WANT, &[0, 1]);
    script.answer(late.for_record(0), &NACK);
    script.ack(late);
    script.expect(WANT, &[0]);
    assert_eq!(script.held(), 1);
}

#[test]
fn late_acks_of_a_run_count_in_whatever_order_one_request_lists_them() {
    let mut script = Script::new("aaa");
    let late = expired(&mut script, RUNS, &[0, 1, 2]);
    assert_eq!(
        script.try_answer(late.for_record(1), &Answer::Ack),
        Some(Refusal::OutOfOrder)
    );
    let receipts = [2, 0, 1].map(|index| late.for_record(index));
    assert_eq!(
        script
            .engine
            .handle_answer(script.now, &receipts, &Answer::Ack),
        []
    );
    assert_eq!(script.held(), 0);
}

#[test]
fn an_ended_lease_cannot_be_extended() {
    let mut script = Script::new("a");
    let late = expired(&mut script, WANT, &[0]);
    assert_eq!(
        script.engine.handle_extend(script.now, &[late], LEASE),
        [(late, Refusal::Expired)]
    );
}

#[test]
fn a_late_ack_beyond_the_history_is_refused_as_expired() {
    let want = Want {
        max_records: 1_000,
        ..WANT
    };
    let mut script = Script::new("");
    let lend_and_abandon = |round: i64| {
        script.feed(0, round * 1_000, &unkeyed(1_000));
        let receipt = script.lend(want).receipt;
        script.pass(LEASE);
        script.ack(receipt);
        receipt
    };
    let receipts: Vec<Receipt> = (0..140).map(lend_and_abandon).collect();
    assert_eq!(
        script.try_answer(receipts[0], &Answer::Ack),
        Some(Refusal::Expired)
    );
    script.ack(receipts[20]);
}

#[test]
fn busy_workers_do_not_push_an_expired_lease_out_of_the_history() {
    let mut script = Script::new(&unkeyed(20_001));
    let late = script.take(ONE, &[0]);
    script.pass(LEASE);
    script.ack_all();
    script.ack(late);
    assert_eq!(script.held(), 0);
}

#[test]
fn repeating_an_answer_is_harmless() {
    let mut script = Script::with_dead_letters(2, 10, "ab");
    let batch = script.take(WANT, &[0, 1]);
    for _ in 0..3 {
        script.ack(batch.for_record(0));
        script.answer(batch.for_record(1), &NACK);
    }
    assert!(script.write_letters().is_empty());
    let counts = script.engine.snapshot(script.now).topics[0].2;
    assert_eq!((counts.acked, counts.retried_nack), (1, 1));
}

#[test]
fn answers_from_an_earlier_ownership_or_process_are_stale_and_change_nothing() {
    let mut script = Script::with_dead_letters(1, 10, "a");
    let earlier_ownership = script.take(WANT, &[0]);
    let earlier_process = Script::with(
        Settings {
            seed: 2,
            ..defaults()
        },
        "a",
    )
    .take(WANT, &[0]);
    script.add(0, 0, "a");
    let current = script.take(WANT, &[0]);
    for receipt in [earlier_ownership, earlier_process] {
        for answer in [Answer::Ack, NACK, REJECT] {
            assert_eq!(script.try_answer(receipt, &answer), Some(Refusal::Stale));
        }
    }
    assert_eq!((script.write_letters(), script.held()), (vec![], 1));
    assert!(script.engine.is_lease_open(current));
}

#[test]
fn a_stale_receipt_does_not_extend_the_rest_of_its_batch() {
    let mut script = Script::new("a");
    script.add(1, 10, "a");
    let batch = script.take(WANT, &[0, 10]);
    script.engine.handle_ended(&[id(0)]);
    let stale = batch.for_record(0);
    assert_eq!(
        script.engine.handle_extend(script.now, &[stale], MINUTE),
        [(stale, Refusal::Stale)]
    );
    script.pass(LEASE);
    assert!(!script.engine.is_lease_open(batch));
}
