use pillion::engine::{NotStored, SkipError};

use super::*;

#[test]
fn a_record_is_dead_lettered_after_max_failures_with_its_last_reason() {
    let mut script = Script::with_dead_letters(3, 10, "a");
    for attempt in 1..=3 {
        assert!(script.engine.poll_letter().is_none());
        let batch = script.await_batch(WANT).unwrap();
        let reason = Some(format!("try {attempt}").into());
        script.answer(
            batch.receipt,
            &Answer::Nack {
                delay: None,
                reason,
                unavailable: false,
            },
        );
    }
    let letter = script.engine.poll_letter().unwrap();
    assert_eq!(
        (letter.offset, letter.attempts, &*letter.reason),
        (0, 3, "try 3")
    );
}

#[test]
fn a_failed_write_holds_the_commit_and_the_lane_until_a_retry_is_confirmed() {
    let mut script = Script::with_dead_letters(5, 10, "aa");
    let batch = script.take(WANT, &[0]);
    script.answer(batch, &REJECT);
    for _ in 0..10 {
        let letter = script.engine.poll_letter().unwrap();
        assert_eq!(script.commit_point(), 0);
        script
            .engine
            .handle_letter(script.now, letter.ticket, Err("no topic".into()));
        assert!(script.engine.poll_letter().is_none(), "it backs off");
        script.pass(10 * SECOND);
        script.expect(WANT, &[]);
    }
    assert_eq!(
        script.limit(),
        Some(Limit::DeadLetterFailing("no topic".into()))
    );
    assert_eq!(script.write_letters(), [0]);
    assert_eq!(script.commit(), Progress::at(1));
    script.expect(WANT, &[1]);
}

#[test]
fn a_drain_waits_for_a_write() {
    let mut script = Script::with_dead_letters(5, 10, "a");
    let batch = script.take(WANT, &[0]);
    script.answer(batch, &REJECT);
    script.engine.drain(script.now, &[id(0)]);
    assert!(!script.engine.is_drained(&[id(0)]));
    script.write_letters();
    assert!(script.engine.is_drained(&[id(0)]));
}

/// How many of 300 records are dead-lettered while the app gives one answer for ten minutes.
fn dead_after_outage(answer: &Answer, is_by_record: bool) -> usize {
    let mut script = Script::with_dead_letters(5, 10, &unkeyed(300));
    let (end, mut dead) = (script.now + 10 * MINUTE, 0);
    while let Some(batch) = script.await_batch(WANT).filter(|_| script.now < end) {
        if is_by_record {
            batch
                .iter()
                .for_each(|(_, _, receipt)| script.answer(receipt, answer));
        } else {
            script.answer(batch.receipt, answer);
        }
        dead += script.write_letters().len();
    }
    assert_eq!(script.held(), 300 - dead);
    dead
}

#[test]
fn ten_minutes_of_unavailable_dead_letter_nothing() {
    assert_eq!(dead_after_outage(&UNAVAILABLE, true), 0);
    assert_eq!(dead_after_outage(&UNAVAILABLE, false), 0);
}

#[test]
fn ten_minutes_of_nacks_dead_letter_no_more_than_the_budget() {
    for is_by_record in [true, false] {
        let dead = dead_after_outage(&NACK, is_by_record);
        assert!(
            (10..=20).contains(&dead),
            "{dead}: the burst, and up to one a minute"
        );
    }
}

/// A script whose budget of one has gone on offset 0, with offset 1 exhausted and withheld.
fn with_empty_budget(keys: &str) -> Script {
    let mut script = Script::with_dead_letters(1, 1, keys);
    assert!(is_dead_lettered_by_a_nack(&mut script, 0));
    assert!(!is_dead_lettered_by_a_nack(&mut script, 1));
    assert_eq!(script.engine.snapshot(script.now).withheld, 1);
    script
}

#[track_caller]
fn is_dead_lettered_by_a_nack(script: &mut Script, offset: i64) -> bool {
    let batch = script.take(ONE, &[offset]);
    script.answer(batch, &NACK);
    script.write_letters() == [offset]
}

#[test]
fn the_budget_is_refilled_by_one_a_minute() {
    let mut script = with_empty_budget("ab");
    script.pass(50 * SECOND);
    assert!(!is_dead_lettered_by_a_nack(&mut script, 1));
    script.pass(10 * SECOND);
    assert!(is_dead_lettered_by_a_nack(&mut script, 1));
    assert_eq!(script.engine.snapshot(script.now).withheld, 0);
}

#[test]
fn the_budget_is_refilled_by_one_for_twenty_acks() {
    for acks in [19, 20] {
        let mut script = with_empty_budget(&unkeyed(2 + acks));
        script.ack_all();
        script.pass(5 * SECOND);
        assert_eq!(is_dead_lettered_by_a_nack(&mut script, 1), acks == 20);
    }
}

#[test]
fn the_budget_never_holds_more_than_the_burst() {
    let mut script = Script::with_dead_letters(1, 2, "abc");
    script.pass(100 * MINUTE);
    let dead = [0, 1, 2].map(|offset| is_dead_lettered_by_a_nack(&mut script, offset));
    assert_eq!(dead, [true, true, false]);
}

#[test]
fn reject_is_exempt_from_the_budget() {
    let mut script = with_empty_budget("abcd");
    let batch = script.take(WANT, &[2, 3]);
    script.answer(batch, &REJECT);
    assert_eq!(script.write_letters(), [2, 3]);
}

#[test]
fn an_operator_can_skip_only_the_first_record_of_a_lane() {
    let mut script = Script::new("aa");
    let mut skip = |partition, offset| {
        script
            .engine
            .handle_skip(script.now, &id(partition), offset, false)
    };
    assert_eq!(skip(1, 0), Err(SkipError::NotOwned));
    assert_eq!(skip(0, 2), Err(SkipError::NotHeld));
    assert_eq!(skip(0, 1), Err(SkipError::Behind(0)));
    let watch = skip(0, 0).unwrap();
    assert_eq!(script.engine.poll_watch(watch), None);
    assert_eq!(script.commit(), Progress::at(1));
    assert_eq!(script.engine.poll_watch(watch), Some(Ok(())));
    script.expect(WANT, &[1]);
}

#[test]
fn a_skip_whose_dead_letter_fails_settles_the_record_only_with_discard() {
    for discard in [false, true] {
        let mut script = Script::with_dead_letters(5, 10, "aa");
        let watch = script
            .engine
            .handle_skip(script.now, &id(0), 0, discard)
            .unwrap();
        let letter = script.engine.poll_letter().unwrap();
        (script.engine).handle_letter(script.now, letter.ticket, Err("no topic".into()));
        script.store_due();
        let failed = Err(NotStored::DeadLetterFailed("no topic".into()));
        assert_eq!(
            script.engine.poll_watch(watch),
            Some(if discard { Ok(()) } else { failed })
        );
        assert!(!script.engine.is_dead_lettered(watch));
        script.expect(WANT, &[discard.into()]);
    }
}
