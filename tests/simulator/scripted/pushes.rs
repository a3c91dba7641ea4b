//! A declined push is its lane's trouble, until the app is seen to be down.

use pillion::engine::{Decline, DeclineKind};

use super::*;

const PUSH: Want = Want {
    is_push: true,
    ..ONE
};

impl Script {
    /// Pushes until `time` has passed, and returns how many records the app took.
    fn push_for(&mut self, time: Duration, app: impl Fn(i64) -> Option<DeclineKind>) -> usize {
        let (end, mut taken) = (self.now + time, 0);
        while self.now < end {
            if let Some(batch) = self.try_lend(PUSH) {
                let answer = match app(batch.records[0].offset) {
                    None => {
                        self.engine
                            .handle_push_taken(self.now, batch.route, batch.receipt);
                        taken += 1;
                        Answer::Ack
                    }
                    Some(kind) => Answer::Declined(Decline {
                        kind,
                        retry_after: None,
                        reason: "declined".into(),
                    }),
                };
                self.answer(batch.receipt, &answer);
            }
            self.pass(Duration::from_millis(10));
        }
        taken
    }

    fn failures(&self) -> u32 {
        let lanes = self.engine.snapshot(self.now).partitions.remove(0).lanes;
        lanes.iter().map(|lane| lane.failures).sum()
    }
}

#[test]
fn records_that_are_always_declined_cost_the_others_only_their_own_tries() {
    for kind in [DeclineKind::Busy, DeclineKind::Doubtful] {
        let mut script = Script::new(&unkeyed(2_000));
        let taken = script.push_for(10 * SECOND, |offset| (offset % 20 == 0).then_some(kind));
        assert!(taken > 800, "{taken} of 1,000 pushes");
        assert_eq!(script.failures() > 0, kind == DeclineKind::Doubtful);
    }
}

#[test]
fn a_record_that_keeps_getting_404_while_others_pass_is_dead_lettered() {
    let mut script = Script::with_dead_letters(3, 10, &unkeyed(3_000));
    script.push_for(20 * SECOND, |offset| {
        (offset == 5).then_some(DeclineKind::Doubtful)
    });
    assert_eq!(script.write_letters(), [5]);
}

#[test]
fn an_app_that_is_down_is_tried_seldom_costs_no_failure_and_gets_all_once_it_is_back() {
    use DeclineKind::*;
    for kind in [Unreachable, Busy, Doubtful] {
        let mut script = Script::with_dead_letters(1, 10, &unkeyed(500));
        for _ in 0..2 {
            script.push_for(SECOND, |_| None);
            script.push_for(2 * MINUTE, |_| Some(kind));
            assert_eq!(script.limit(), Some(Limit::AppDown("declined".into())));
            script.push_for(5 * SECOND, |offset| (offset >= 200).then_some(Busy));
        }
        let tries = script.engine.snapshot(script.now).topics[0]
            .2
            .retried_unavailable;
        assert!(tries < 1_000, "{tries} of 24,000 chances");
        assert_eq!((script.failures(), script.write_letters()), (0, vec![]));
        script.push_for(10 * SECOND, |_| None);
        assert_eq!(script.held(), 0);
    }
}

#[test]
fn a_long_row_of_bad_records_does_not_pass_for_an_outage_for_ever() {
    let mut script = Script::new(&unkeyed(200));
    let app = |offset| (offset < 30).then_some(DeclineKind::Doubtful);
    assert_eq!(script.push_for(2 * MINUTE, app), 170);
}

#[test]
fn a_row_of_records_told_to_wait_an_hour_stops_the_rest_for_seconds_only() {
    let mut script = Script::new(&unkeyed(120));
    for _ in 0..8 {
        let batch = script.lend(PUSH);
        let decline = Decline {
            kind: DeclineKind::Busy,
            retry_after: Some(60 * MINUTE),
            reason: "busy".into(),
        };
        script.answer(batch.receipt, &Answer::Declined(decline));
    }
    assert_eq!(script.push_for(7 * SECOND, |_| None), 112);
}
