use super::*;

#[test]
fn a_receive_waits_for_min_records() {
    let want = Want {
        min_records: 3,
        ..WANT
    };
    let mut script = Script::new("aab");
    script.expect(want, &[]);
    script.engine.take_wakeups();
    script.feed(0, 3, "c");
    assert!(script.engine.take_wakeups().receivers.contains(WANT.route));
    script.expect(want, &[0, 2, 3]);
}

#[test]
fn a_full_buffer_does_not_wait_for_min_records() {
    let want = Want {
        min_records: 50,
        ..WANT
    };
    let mut script = Script::with(
        Settings {
            buffer_bytes: 2_000,
            ..defaults()
        },
        "abcdefgh",
    );
    script.expect(want, &[]);
    script.engine.take_wakeups();
    assert_eq!(
        script
            .engine
            .poll_flow(script.now, Stream::First, Duration::ZERO)
            .room,
        0
    );
    assert!(script.engine.take_wakeups().receivers.contains(WANT.route));
    assert_eq!(script.lend(want).records.len(), 8);
}

#[test]
fn a_batch_holds_one_record_of_each_lane_by_default() {
    for (ordering, expected) in [
        (Ordering::Key, &[0, 2, 3, 4][..]),
        (Ordering::Partition, &[0]),
        (Ordering::None, &[0, 1, 2, 3, 4, 5]),
    ] {
        Script::with(with_route(|it| it.ordering = ordering), "aab--b").expect(WANT, expected);
    }
}

#[test]
fn one_key_in_two_partitions_is_two_lanes() {
    let mut script = Script::new("a");
    script.add(1, 10, "a");
    script.expect(WANT, &[0, 10]);
}

#[test]
fn runs_come_in_offset_order_up_to_max_per_lane() {
    Script::new("abaabba").expect(
        Want {
            max_per_lane: 2,
            ..WANT
        },
        &[0, 1, 2, 4],
    );
}

#[test]
fn the_oldest_record_goes_first_even_when_it_has_come_back() {
    let mut script = Script::new("abac");
    let first = script.take(ONE, &[0]);
    let second = script.take(ONE, &[1]);
    script.ack(first);
    script.answer(second, &NACK);
    script.pass(MINUTE);
    for offset in 1..4 {
        script.expect(ONE, &[offset]);
    }
}

#[test]
fn retries_take_turns_with_each_other_and_with_the_rest() {
    let mut script = Script::new("abcde");
    let at_once = Answer::Nack {
        delay: Some(Duration::ZERO),
        reason: None,
        unavailable: true,
    };
    let batch = script.take(
        Want {
            max_records: 2,
            ..WANT
        },
        &[0, 1],
    );
    script.answer(batch, &at_once);
    for offset in [0, 2, 1, 3, 0, 4, 1, 0] {
        let receipt = script.take(ONE, &[offset]);
        script.answer(receipt, if offset < 2 { &at_once } else { &Answer::Ack });
    }
}

#[test]
fn lanes_are_spread_over_the_waiting_workers() {
    let mut script = Script::new(&"abcdefghijkl".repeat(5));
    for others_waiting in (0..4).rev() {
        let batch = script
            .engine
            .lend(script.now, &RUNS, others_waiting)
            .unwrap();
        assert_eq!(batch.records.len(), 15, "three lanes of five");
    }
}

#[test]
fn lanes_are_left_for_a_worker_that_is_busy() {
    let mut script = Script::new(&unkeyed(10));
    script.take(ONE, &[0]);
    script.expect(WANT, &[1, 2, 3, 4, 5]);
}

#[test]
fn partitions_take_turns() {
    // The turn passes on whether the batch ends by its size, or by its share of the lanes.
    for (want, others_waiting) in [(ONE, 0), (WANT, 1_000)] {
        let mut script = Script::new(&unkeyed(50));
        (1..3).for_each(|partition| script.add(partition, 0, &unkeyed(50)));
        for partition in [0, 1, 2, 0, 1, 2] {
            let batch = script
                .engine
                .lend(script.now, &want, others_waiting)
                .unwrap();
            assert_eq!(batch.partitions, [(id(partition), 1)]);
        }
    }
}

#[test]
fn a_large_batch_draws_equally_on_the_partitions() {
    let mut script = Script::new(&unkeyed(500));
    script.add(1, 0, &unkeyed(500));
    assert_eq!(script.lend(WANT).partitions, [(id(0), 50), (id(1), 50)]);
}

#[test]
fn a_record_larger_than_max_bytes_comes_alone() {
    let mut script = Script::new("abcd");
    script.add(1, 10, "abcd");
    for offset in [0, 10, 1, 11, 2, 12, 3, 13] {
        let receipt = script.take(
            Want {
                max_bytes: 1,
                ..WANT
            },
            &[offset],
        );
        script.ack(receipt);
    }
}

#[test]
fn an_ack_behind_the_first_record_of_its_lane_waits_for_it() {
    let mut script = Script::new("aaa");
    let batch = script.take(RUNS, &[0, 1, 2]);
    script.ack(batch.for_record(1));
    assert_eq!(script.held(), 3);
    script.ack(batch.for_record(0));
    assert_eq!(script.commit(), Progress::at(2));
}

#[test]
fn the_rest_of_a_run_comes_again_after_the_record_that_went_back() {
    let mut script = Script::new("aaaab");
    let batch = script.take(RUNS, &[0, 1, 2, 3, 4]);
    script.ack(batch.for_record(2));
    script.answer(batch.for_record(1), &NACK);
    for receipt in [batch.for_record(2), batch.for_record(3), batch] {
        assert_eq!(
            script.try_answer(receipt, &Answer::Ack),
            Some(Refusal::OutOfOrder)
        );
    }
    script.expect(RUNS, &[]);
    script.pass(MINUTE);
    script.expect(RUNS, &[1, 2, 3]);
}

#[test]
fn a_lane_is_free_once_its_batch_has_answered_for_all_of_its_run() {
    let mut script = Script::new("aaab");
    let batch = script.take(
        Want {
            max_per_lane: 2,
            ..WANT
        },
        &[0, 1, 3],
    );
    script.ack(batch.for_record(0));
    script.expect(WANT, &[]);
    script.ack(batch.for_record(1));
    script.expect(WANT, &[2]);
}

#[test]
fn a_lease_extended_across_five_lease_lengths_is_delivered_once() {
    let mut script = Script::new("a");
    let batch = script.take(WANT, &[0]);
    for _ in 0..10 {
        script.pass(LEASE / 2);
        assert_eq!(script.engine.handle_extend(script.now, &[batch], LEASE), []);
        script.expect(WANT, &[]);
    }
    script.ack(batch);
    assert!(script.await_batch(WANT).is_none());
}

#[test]
fn a_pause_stops_lending_and_covers_later_assignments() {
    let mut script = Script::new("a");
    script.engine.set_paused(script.now, None, true);
    script.add(1, 10, "a");
    script.expect(WANT, &[]);
    assert_eq!(
        script
            .engine
            .set_paused(script.now, Some(("orders", Some(1))), false),
        [id(0)]
    );
    script.expect(WANT, &[10]);
}
