//! A route's `max_rate` and `delay`.

use pillion::engine::{Fetched, Shortage, Wait};
use pillion::record::Record;

use super::*;

const MILLISECOND: Duration = Duration::from_millis(1);

impl Script {
    /// Takes and acks for `span`, as fast as it may. Returns how many records that was.
    fn work_for(&mut self, want: Want, span: Duration) -> usize {
        let (until, mut count) = (self.now + span, 0);
        while let Some(batch) = self.await_batch(want).filter(|_| self.now <= until) {
            count += batch.records.len();
            self.ack(batch.receipt);
        }
        count
    }

    /// Each record has a key, and a timestamp so many seconds from now.
    fn feed_stamped(&mut self, from: i64, records: &[(&str, i64)]) {
        let now = self.wall.duration_since(SystemTime::UNIX_EPOCH).unwrap();
        let records = records.iter().zip(from..).map(|(&(key, seconds), offset)| {
            let timestamp = now.as_millis() as i64 + 1_000 * seconds;
            let record = Record::pack(&mut Vec::new(), timestamp, Some(key.as_bytes()), None, []);
            Fetched::new(Position::at(offset), record)
        });
        (self.engine).handle_records(self.now, Stream::First, &id(0), records);
    }
}

#[test]
fn any_ten_seconds_are_within_five_percent_of_the_rate_even_after_an_idle_hour() {
    for (rate, want) in [(30.0, ONE), (500.0, ONE), (500.0, WANT), (1_200.0, RUNS)] {
        let mut script = Script::with(with_route(|it| it.max_rate = Some(rate)), "");
        script.pass(60 * MINUTE);
        script.feed(0, 0, &"abcdefghij".repeat(1_500));
        let count = script.work_for(want, 10 * SECOND) as f64;
        assert!(
            (count / rate / 10.0 - 1.0).abs() < 0.05,
            "{count} at {rate}"
        );
    }
}

#[test]
fn a_rate_below_one_spaces_records_out_and_retries_count() {
    let mut script = Script::with(with_route(|it| it.max_rate = Some(0.1)), "ab");
    let (first, began) = (script.take(WANT, &[0]), script.now);
    script.answer(first, &NACK);
    script.pass(SECOND);
    script.expect(WANT, &[]);
    assert_eq!(offsets(&script.await_batch(WANT).unwrap()), [0]);
    assert_eq!((script.now - began).as_secs_f64().round(), 10.0);
    assert_eq!(script.limit(), Some(Limit::Retrying));
}

#[test]
fn min_records_is_met_up_to_a_seconds_worth_and_the_batch_says_so_beyond() {
    let mut script = Script::with(with_route(|it| it.max_rate = Some(80.0)), &unkeyed(1_000));
    for (min_records, expected) in [(60, (60, None)), (100, (80, Some(Shortage::MaxRate)))] {
        let batch = script
            .await_batch(Want {
                min_records,
                ..WANT
            })
            .unwrap();
        assert_eq!((batch.records.len(), batch.shortage), expected);
        assert_eq!(script.limit(), Some(Limit::MaxRate));
    }
}

#[test]
fn a_record_comes_when_its_delay_is_over_and_holds_up_only_its_lane() {
    let mut script = Script::with(with_route(|it| it.delay = MINUTE), "");
    script.feed_stamped(
        0,
        &[("a", 3_600), ("b", 0), ("a", -50), ("c", -40), ("c", 0)],
    );
    script.expect(RUNS, &[]);
    assert_eq!(script.limit(), Some(Limit::Delay));
    script.pass(20 * SECOND - MILLISECOND);
    script.expect(RUNS, &[]);
    script.pass(MILLISECOND);
    let batch = script.take(RUNS, &[3]);
    script.ack(batch);
    script.pass(40 * SECOND);
    let batch = script.take(RUNS, &[1, 4]);
    script.ack(batch);

    let lane = script.first_lane();
    assert!(matches!(lane.wait, Wait::Delay(left) if left > 59 * MINUTE));
    script.commit_point();
    let heads = metadata_of(script.stored.as_ref().unwrap()).progress.heads;
    assert!(
        heads.iter().all(|it| it.note.due_ms == 0),
        "a shorter delay must apply at a restart"
    );
    script.pass(60 * MINUTE);
    script.expect(RUNS, &[0, 2]);
}

#[test]
fn records_that_are_not_due_take_no_room_in_a_commit_and_stop_the_fetch_at_their_share() {
    let mut script = Script::with(with_route(|it| it.delay = 60 * MINUTE), "");
    script.engine.handle_log_end(&id(0), 10_000_000);
    let mut read = 0;
    loop {
        script.expect(WANT, &[]);
        if !script
            .engine
            .poll_flow(script.now, Stream::First, Duration::ZERO)
            .pause
            .is_empty()
        {
            break;
        }
        script.feed_stamped(read, &[("a", 0); 1_000]);
        read += 1_000;
    }
    let snapshot = script.engine.snapshot(script.now);
    assert!(
        snapshot.buffer_bytes < 16 << 20,
        "{}",
        snapshot.buffer_bytes
    );
    assert_eq!(snapshot.partitions[0].held_up, 10_000_000);
    assert_eq!(
        (script.limit(), script.commit_point()),
        (Some(Limit::Delay), 0)
    );

    script.pass(60 * MINUTE);
    assert_eq!(script.work_for(RUNS, SECOND), read as usize);
    let flow = script
        .engine
        .poll_flow(script.now, Stream::First, Duration::ZERO);
    assert_eq!(flow.resume, [id(0)]);
}
