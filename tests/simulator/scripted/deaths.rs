//! A record that kills the whole pod.

use super::*;

fn settings(dead_letter: Option<DeadLetterSettings>) -> Settings {
    with_route(|it| it.dead_letter = dead_letter)
}

impl Script {
    /// Works until the app meets `killer`, or has nothing to do. Only the commits that lending waits
    /// for are in time. Returns whether the pod died, and adds to what was acked.
    fn live(&mut self, killer: i64, acked: &mut Vec<i64>) -> bool {
        loop {
            let batch = (0..3).find_map(|_| {
                self.try_lend(WANT).or_else(|| {
                    self.write_letters();
                    self.store_due();
                    None
                })
            });
            match batch {
                Some(batch) if offsets(&batch).contains(&killer) => return true,
                Some(batch) => {
                    acked.extend(offsets(&batch));
                    self.ack(batch.receipt);
                }
                None => return false,
            }
        }
    }
}

#[test]
fn it_is_dead_lettered_alone_within_three_deaths_beyond_its_failures() {
    let settings = settings(Some(DeadLetterSettings {
        max_failures: 4,
        burst: 10,
    }));
    for keys in [unkeyed(5_000), "abcdefghij".repeat(500), "a".repeat(5_000)] {
        for killer in [0, 77, 4_321] {
            let mut script = Script::with(settings.clone(), &keys);
            let (mut deaths, mut acked) = (0, Vec::new());
            while script.live(killer, &mut acked) {
                deaths += 1;
                assert!(deaths <= 4 + 3, "killer {killer}");
                script.restart(settings.clone());
            }
            acked.sort_unstable();
            acked.dedup();
            assert_eq!(acked.len(), 4_999);
            assert_eq!(
                script.engine.snapshot(script.now).topics[0].2.dead_lettered,
                1
            );
        }
    }
}

#[test]
fn with_no_dead_letter_topic_the_other_records_get_through_between_its_tries() {
    let mut script = Script::with(settings(None), &unkeyed(1_000));
    let mut acked = Vec::new();
    while script.live(500, &mut acked) {
        script.restart(settings(None));
    }
    assert!(acked.contains(&999));
    let oldest = script.first_lane();
    assert_eq!((oldest.offset, oldest.failures), (500, 1));
}

#[test]
fn one_death_slows_nothing_and_is_forgotten_once_the_next_owner_is_past_it() {
    let mut script = Script::new(&unkeyed(300));
    for life in 0..5 {
        script.restart(defaults());
        script.engine.handle_log_end(&id(0), 300 * (life + 1));
        let batch = script.lend(Want {
            max_records: 300,
            ..WANT
        });
        assert_eq!(batch.records.len(), 300);
        assert!(batch.records.iter().all(|lent| lent.failures == 0));
        script.ack(batch.receipt);
        script.commit();
        script.feed(0, 300 * (life + 1), &unkeyed(300));
    }
}

#[test]
fn a_clean_stop_is_no_death() {
    let mut script = Script::new(&unkeyed(300));
    for _ in 0..5 {
        script.engine.drain(script.now, &[id(0)]);
        script.store_due();
        script.restart(defaults());
        assert_eq!(
            script
                .lend(Want {
                    max_records: 300,
                    ..WANT
                })
                .records
                .len(),
            300
        );
    }
}

#[test]
fn a_record_that_waits_or_fails_does_not_make_unrelated_deaths_a_row() {
    for delay in [SECOND, 60 * MINUTE] {
        let mut script = Script::new("a");
        let nack = Answer::Nack {
            delay: Some(delay),
            reason: None,
            unavailable: false,
        };
        for life in 0..6 {
            script.feed(0, 1 + 300 * life, &unkeyed(300));
            script.engine.handle_log_end(&id(0), 301 + 300 * life);
            let batch = script.lend(Want {
                max_records: 400,
                ..WANT
            });
            assert!(batch.records.len() >= 300, "life {life}");
            for (_, lent, receipt) in batch.iter() {
                script.answer(
                    receipt,
                    if lent.offset == 0 {
                        &nack
                    } else {
                        &Answer::Ack
                    },
                );
            }
            script.commit();
            script.restart(defaults());
        }
    }
}
