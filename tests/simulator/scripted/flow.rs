use super::*;

const BUFFER_BYTES: usize = 1 << 20;
const FETCHES_PER_TICK: usize = 200;
const TICK: Duration = Duration::from_millis(100);

/// Endless backlogs behind the least fair of clients: it always has the lowest partition's records.
struct Backlogs {
    script: Script,
    positions: Vec<i64>,
    paused: Vec<bool>,
    acked: Vec<usize>,
}

impl Backlogs {
    fn new(partitions: usize) -> Self {
        let script = Script::with(
            Settings {
                buffer_bytes: BUFFER_BYTES,
                ..defaults()
            },
            "",
        );
        let mut backlogs = Self {
            script,
            positions: Vec::new(),
            paused: Vec::new(),
            acked: Vec::new(),
        };
        (0..partitions).for_each(|_| backlogs.add_partition());
        backlogs
    }

    fn add_partition(&mut self) {
        let partition = self.positions.len() as i32;
        self.script.assign(partition, Progress::at(0));
        self.script.engine.handle_log_end(&id(partition), i64::MAX);
        self.positions.push(0);
        self.paused.push(false);
        self.acked.push(0);
    }

    /// The app takes one batch a tick, and acks all of it but partition `stuck`'s records.
    fn run(&mut self, time: Duration, keys: &str, stuck: Option<i32>) {
        for _ in 0..time.as_millis() / TICK.as_millis() {
            self.read(keys);
            for (id, _, receipt) in self.script.try_lend(WANT).iter().flat_map(Batch::iter) {
                if Some(id.number) != stuck {
                    self.script.ack(receipt);
                    self.acked[id.number as usize] += 1;
                }
            }
            self.script.pass(TICK);
            // The last read may cross the line, and so may the failures of records on lease.
            let snapshot = self.script.engine.snapshot(self.script.now);
            let leased: usize = snapshot.partitions.iter().map(|it| it.leased).sum();
            let slack = BUFFER_BYTES / if stuck.is_some() { 10 } else { 50 } + leased * 200;
            let held = snapshot.buffer_bytes;
            assert!(held < BUFFER_BYTES + slack, "{held}");
        }
    }

    /// Parked records take no room, so the network is the only other limit.
    fn read(&mut self, keys: &str) {
        for _ in 0..FETCHES_PER_TICK {
            let flow = self
                .script
                .engine
                .poll_flow(self.script.now, Stream::First, Duration::ZERO);
            for (ids, is_paused) in [(flow.resume, false), (flow.pause, true)] {
                ids.iter()
                    .for_each(|id| self.paused[id.number as usize] = is_paused);
            }
            let fetched = self.paused.iter().position(|&is_paused| !is_paused);
            let Some(partition) = fetched.filter(|_| flow.room > 0) else {
                return;
            };
            self.script
                .feed(partition as i32, self.positions[partition], keys);
            self.positions[partition] += keys.len() as i64;
        }
    }
}

fn buffer_bytes(script: &Script) -> usize {
    script.engine.snapshot(script.now).buffer_bytes
}

#[test]
fn a_partition_that_is_never_acked_does_not_hold_up_the_others() {
    for keys in ["abcdefghij", &unkeyed(10)] {
        let mut backlogs = Backlogs::new(4);
        for _ in 0..3 {
            backlogs.acked.fill(0);
            backlogs.run(30 * SECOND, keys, Some(0));
            // This client gives the last partition about one fetch of ten records a second.
            let acked = &backlogs.acked;
            assert!(
                acked[1..].iter().all(|&count| count > 200),
                "{keys}: {acked:?}"
            );
        }
    }
}

#[test]
fn with_a_slow_app_each_of_64_backlogged_partitions_advances() {
    let mut backlogs = Backlogs::new(64);
    backlogs.run(MINUTE, &unkeyed(10), None);
    assert!(!backlogs.acked.contains(&0), "{:?}", backlogs.acked);
}

#[test]
fn a_hot_key_is_named_as_the_limit_only_while_runs_are_short() {
    let mut script = Script::new(&"a".repeat(200));
    assert_eq!(script.limit(), Some(Limit::App));
    let one = script.take(WANT, &[0]);
    assert_eq!(script.limit(), Some(Limit::HotKey));
    script.ack(one);
    script.lend(Want {
        max_per_lane: 100,
        ..WANT
    });
    assert_eq!(script.limit(), None);
}

#[test]
fn the_broker_is_named_as_the_limit_when_there_is_room_and_nothing_to_lend() {
    let mut script = Script::new("");
    assert_eq!(script.limit(), None);
    script.engine.handle_log_end(&id(0), 10);
    assert_eq!(script.limit(), Some(Limit::Broker));
}

#[test]
fn the_buffer_is_named_as_the_limit_when_it_is_all_on_lease() {
    let mut backlogs = Backlogs::new(1);
    backlogs.read(&unkeyed(10));
    while backlogs.script.try_lend(WANT).is_some() {
        backlogs.read(&unkeyed(10));
    }
    assert_eq!(backlogs.script.limit(), Some(Limit::Buffer));
}

#[test]
fn a_partition_assigned_after_another_has_filled_up_still_flows() {
    let mut backlogs = Backlogs::new(1);
    backlogs.run(10 * SECOND, "abcdefghij", Some(0));
    backlogs.add_partition();
    backlogs.run(10 * SECOND, "abcdefghij", Some(0));
    assert!(backlogs.acked[1] > 300, "{:?}", backlogs.acked);
}

#[test]
fn partitions_that_stick_one_after_another_leave_room_for_the_last() {
    let mut script = Backlogs::new(12).script;
    // Only the last has a backlog that waits its turn.
    (0..11).for_each(|quiet| script.engine.handle_log_end(&id(quiet), 0));
    for stuck in 0..11 {
        let mut position = 0;
        // Like the reader, this takes all the room that it is given before it carries out a pause.
        let was_paused = (0..100).any(|_| {
            let flow = script
                .engine
                .poll_flow(script.now, Stream::First, Duration::ZERO);
            let filled = buffer_bytes(&script) + flow.room;
            while buffer_bytes(&script) < filled {
                script.feed(stuck, position, "-");
                position += 1;
            }
            // Records on lease cannot be parked.
            let lease = 60 * MINUTE;
            while script.try_lend(Want { lease, ..WANT }).is_some() {}
            script.pass(TICK);
            flow.pause.contains(&id(stuck))
        });
        assert!(was_paused, "partition {stuck} after {position} records");
    }
    assert!(
        script
            .engine
            .poll_flow(script.now, Stream::First, Duration::ZERO)
            .room
            > 0
    );
}

#[test]
fn what_is_remembered_about_a_failure_counts_against_the_buffer() {
    let mut script = Script::new("a");
    let before = buffer_bytes(&script);
    let receipt = script.take(WANT, &[0]);
    let nack = Answer::Nack {
        delay: None,
        reason: Some("x".repeat(500).into()),
        unavailable: false,
    };
    script.answer(receipt, &nack);
    assert!(buffer_bytes(&script) > before + 500);
    script.pass(MINUTE);
    script.ack_all();
    assert_eq!(buffer_bytes(&script), 0);
}

#[test]
fn a_trickle_does_not_keep_a_backlog_resting_for_a_partition_that_cannot_be_fetched() {
    // Partition 0 has a backlog, 1 has one on a broker that is down, and 2 has caught up.
    let mut script = Backlogs::new(3).script;
    script.engine.handle_log_end(&id(2), 0);
    let (mut is_paused, mut position) = (false, 0);
    for tick in 0..100 {
        let flow = script
            .engine
            .poll_flow(script.now, Stream::First, Duration::ZERO);
        is_paused = (is_paused || flow.pause.contains(&id(0))) && !flow.resume.contains(&id(0));
        if !is_paused {
            script.feed(0, position, "a");
            position += 1;
        }
        script.feed(2, tick, "a");
        script.ack_all();
        script.pass(TICK);
    }
    assert!(position > 80, "fetched in {position} ticks of 100");
}
