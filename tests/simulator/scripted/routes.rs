//! Routes side by side, and what a batch says when it is short.

use pillion::engine::{Decline, DeclineKind, Shortage};

use super::*;

const REFUNDS: Want = Want {
    route: RouteId(1),
    ..WANT
};

fn refunds() -> PartitionId {
    PartitionId::new("refunds", 0)
}

/// The second route has one partition too, and each has a long backlog.
fn two_routes() -> Script {
    let mut settings = defaults();
    let mut second = settings.routes[0].clone();
    second.topics = Subscription::parse(&["refunds".into()]).unwrap();
    settings.routes.push(second);
    let mut script = Script::with(settings, "");
    let start = Start {
        committed: Some(Progress::at(0)),
        ..Start::default()
    };
    script.engine.handle_assigned(script.now, refunds(), start);
    [id(0), refunds()]
        .iter()
        .for_each(|id| script.engine.handle_log_end(id, 1 << 30));
    script
}

/// Reads 100 kB of each partition that is not paused, while there is room. Returns how many.
fn read_both(script: &mut Script) -> usize {
    let flow = script
        .engine
        .poll_flow(script.now, Stream::First, Duration::ZERO);
    let mut reads = script.engine.reads(Stream::First);
    reads.retain(|read| !read.is_paused && flow.room > 0);
    for read in &reads {
        let records = (read.from.unwrap().offset..).take(100).map(|offset| {
            let key = Some((offset % 200) as u8);
            Entry {
                offset,
                key,
                value_bytes: 1_000,
                ..Entry::default()
            }
            .fetch()
        });
        (script.engine).handle_records(script.now, Stream::First, &read.partition, records);
    }
    reads.len()
}

#[test]
fn a_route_that_is_down_or_slow_keeps_to_its_share_and_is_not_read_through() {
    let unreachable = Answer::Declined(Decline {
        kind: DeclineKind::Unreachable,
        retry_after: None,
        reason: "refused".into(),
    });
    for answer in [Some(unreachable), Some(Answer::Ack), None] {
        let mut script = two_routes();
        for _ in 0..1_000 {
            read_both(&mut script);
            let push = answer.as_ref().and_then(|_| {
                script.try_lend(Want {
                    is_push: true,
                    ..ONE
                })
            });
            push.zip(answer.as_ref())
                .inspect(|(batch, it)| script.answer(batch.receipt, it));
            let batch = script.lend(REFUNDS);
            assert_eq!(
                (&batch.partitions[0].0, batch.records.len()),
                (&refunds(), 100)
            );
            script.ack(batch.receipt);
            script.pass(Duration::from_millis(3));
        }
        let slow = &script.engine.snapshot(script.now).partitions[0];
        let read = script.engine.reads(Stream::First)[0].from.unwrap().offset;
        assert!(read < 7_000 && slow.parked_lanes == 0, "{answer:?}: {read}");
    }
}

#[test]
fn a_suspect_whose_route_has_no_app_gives_another_routes_the_turn() {
    let mut script = two_routes();
    for id in [id(0), refunds()] {
        let mut start = Start {
            committed: Some(Progress::at(0)),
            ..Start::default()
        };
        (start.owner.is_running, start.owner.deaths) = (true, 5);
        script.engine.handle_assigned(script.now, id, start);
    }
    script.store_due();
    read_both(&mut script);
    script.expect(WANT, &[]);
    script.store_due();
    script.expect(REFUNDS, &[]);

    script.pass(10 * SECOND);
    read_both(&mut script);
    script.expect(REFUNDS, &[]);
    script.store_due();
    script.expect(REFUNDS, &[0]);
    script.expect(WANT, &[]);
}

#[test]
fn a_batch_below_min_records_names_the_limit_that_cut_it() {
    let overdue = Want {
        min_records: 50,
        is_overdue: true,
        ..WANT
    };
    for (want, expected) in [
        (overdue, (10, Some(Shortage::MaxPerLane))),
        (
            Want {
                max_per_lane: 9,
                max_bytes: 1_000,
                ..overdue
            },
            (8, Some(Shortage::MaxBytes)),
        ),
        (
            Want {
                max_per_lane: 9,
                ..overdue
            },
            (40, None),
        ),
        (
            Want {
                min_records: 10,
                ..overdue
            },
            (10, None),
        ),
    ] {
        let batch = Script::new(&"abcdefghij".repeat(4)).lend(want);
        assert_eq!((batch.records.len(), batch.shortage), expected, "{want:?}");
    }
}

#[test]
fn status_blames_the_concurrency_only_while_every_push_is_unanswered() {
    let mut script = Script::with(with_route(|it| it.max_pushes = Some(2)), "abcd");
    let first = script.take(ONE, &[0]);
    script.take(ONE, &[1]);
    assert_eq!(script.limit(), Some(Limit::PushConcurrency(2)));
    script.ack(first);
    assert_eq!(script.limit(), Some(Limit::App));
}
