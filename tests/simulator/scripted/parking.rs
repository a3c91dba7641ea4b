//! A key that is stuck, slow or hot holds up no other, and its records come from the log again.

use pillion::engine::{Obstacle, ObstacleKind};

use pillion::record::SchemaName;

use super::*;

const BUFFER_BYTES: usize = 1 << 20;
const TICK: Duration = Duration::from_millis(20);

/// One partition with a backlog of many buffers.
struct Backlog {
    script: Script,
    keys: Vec<u8>,
    read: usize,
    reread: usize,
    acked: Vec<i64>,
}

impl Backlog {
    fn new(len: usize, key: impl FnMut(usize) -> u8) -> Self {
        let mut script = Script::with(
            Settings {
                buffer_bytes: BUFFER_BYTES,
                ..defaults()
            },
            "",
        );
        script.value_bytes = 1_000;
        script.engine.handle_log_end(&id(0), len as i64);
        Self {
            script,
            keys: (0..len).map(key).collect(),
            read: 0,
            reread: 0,
            acked: Vec::new(),
        }
    }

    /// The app takes a batch each tick, until `is_done`. `answer` may leave a key's record open.
    fn run(&mut self, answer: impl Fn(u8) -> Option<Answer>, is_done: impl Fn(&Self) -> bool) {
        let deadline = self.script.now + 30 * MINUTE;
        while !is_done(self) {
            assert!(self.script.now < deadline, "{:?}", self.script.limit());
            self.fetch();
            let want = Want {
                lease: 60 * MINUTE,
                ..WANT
            };
            for (_, lent, receipt) in self.script.try_lend(want).iter().flat_map(Batch::iter) {
                let answer = answer(self.keys[lent.offset as usize]);
                self.acked
                    .extend(matches!(answer, Some(Answer::Ack)).then_some(lent.offset));
                answer.inspect(|answer| self.script.answer(receipt, answer));
            }
            self.script.pass(TICK);
        }
    }

    fn fetch(&mut self) {
        let script = &mut self.script;
        while self.read < self.keys.len()
            && script
                .engine
                .poll_flow(script.now, Stream::First, Duration::ZERO)
                .room
                > 0
        {
            let keys = &self.keys[self.read..self.keys.len().min(self.read + 10)];
            script.feed(0, self.read as i64, str::from_utf8(keys).unwrap());
            self.read += keys.len();
        }
        self.reread += script.reread();
        let held = script.engine.snapshot(script.now).buffer_bytes;
        assert!(held < BUFFER_BYTES + BUFFER_BYTES / 50, "{held}");
    }

    fn has_acked_all_but(&self, is_left: impl Fn(u8) -> bool) -> bool {
        self.acked.len() == self.keys.iter().filter(|&&key| !is_left(key)).count()
    }

    #[track_caller]
    fn assert_each_once_and_in_order(&self) {
        let mut last = BTreeMap::new();
        for &offset in &self.acked {
            let before = last.insert(self.keys[offset as usize], offset);
            assert!(before < Some(offset), "{offset} came after {before:?}");
        }
        assert_eq!(self.acked.len(), self.keys.len());
    }
}

/// Three records in ten have one of `count` keys from `A` on. The rest have one of 26 others.
fn skewed(count: u8) -> impl FnMut(usize) -> u8 {
    let mut rng = fastrand::Rng::with_seed(1);
    move |_| match rng.u8(..10) {
        ..3 => b'A' + rng.u8(..count),
        _ => rng.u8(b'a'..=b'z'),
    }
}

#[test]
fn stuck_keys_that_recover_at_different_times_share_one_more_pass() {
    for count in [1, 20] {
        let is_stuck = |key: u8| key.is_ascii_uppercase();
        let mut backlog = Backlog::new(12_000, skewed(count));
        let failing = |key| Some(if is_stuck(key) { NACK } else { Answer::Ack });
        backlog.run(failing, |it| it.has_acked_all_but(is_stuck));
        let until = backlog.script.now + 3 * MINUTE;
        backlog.run(failing, |it| it.script.now >= until);
        let status = backlog
            .script
            .engine
            .snapshot(backlog.script.now)
            .partitions
            .remove(0);
        let left = 12_000 - backlog.acked.len() as u64;
        assert_eq!((status.backlog, status.held_up), (Some(left), left));

        let before = backlog.reread;
        backlog.run(|_| Some(Answer::Ack), |it| it.has_acked_all_but(|_| false));
        backlog.assert_each_once_and_in_order();
        let reread = backlog.reread - before;
        assert!(reread <= 12_000, "{reread} for {count} keys");
    }
}

#[test]
fn a_key_on_an_endless_lease_holds_up_no_other() {
    let mut backlog = Backlog::new(6_000, skewed(1));
    backlog.run(
        |key| (key != b'A').then_some(Answer::Ack),
        |it| it.has_acked_all_but(|key| key == b'A'),
    );
}

#[test]
fn a_hot_key_holds_up_no_other() {
    let mut backlog = Backlog::new(12_000, skewed(1));
    let is_hot = |it: &Backlog, offset: i64| it.keys[offset as usize] == b'A';
    let others = backlog.keys.iter().filter(|&&key| key != b'A').count();
    backlog.run(
        |_| Some(Answer::Ack),
        |it| it.acked.iter().filter(|&&at| !is_hot(it, at)).count() == others,
    );
    // It moves one record a batch, and the others 26.
    assert!(
        backlog.acked.len() - others < 600,
        "{}",
        backlog.acked.len() - others
    );
    backlog.run(|_| Some(Answer::Ack), |it| it.has_acked_all_but(|_| false));
    backlog.assert_each_once_and_in_order();
    assert!(backlog.reread < 2 * 12_000, "{}", backlog.reread);
}

#[test]
fn a_slow_parked_key_does_not_hold_up_one_that_has_recovered() {
    let is_stuck = |key: u8| key.is_ascii_uppercase();
    let mut backlog = Backlog::new(12_000, skewed(2));
    let failing = |key| Some(if is_stuck(key) { NACK } else { Answer::Ack });
    backlog.run(failing, |it| it.has_acked_all_but(is_stuck));
    // Key A gets past its first record, and then never answers.
    let before = backlog.acked.len();
    backlog.run(
        |key| Some(if key == b'A' { Answer::Ack } else { NACK }),
        |it| it.acked.len() > before,
    );
    let is_a = |it: &Backlog| it.keys.iter().filter(|&&key| key == b'A').count();
    backlog.run(
        |key| (key != b'A').then_some(Answer::Ack),
        |it| it.acked.len() == 12_000 - is_a(it) + 1,
    );
}

#[test]
fn a_lane_waits_for_its_schema_and_no_other_does() {
    let mut settings = defaults();
    settings.routes[0].schemas_of = Some(|record| {
        [
            record.parts().key.map(|key| SchemaName::Id(key[0].into())),
            None,
        ]
    });
    let mut script = Script::with(settings, "abab");
    script.expect(WANT, &[]);
    let asked = Vec::from_iter(std::iter::from_fn(|| script.engine.poll_schema()));
    assert!(
        asked
            .iter()
            .map(|it| it.name)
            .eq([b'a', b'b'].map(|id| SchemaName::Id(id.into())))
    );
    script
        .engine
        .handle_schema(script.now, asked[0].clone(), Err("403".into()));
    script
        .engine
        .handle_schema(script.now, asked[1].clone(), Ok(()));
    script.take(RUNS, &[1, 3]);
    assert_eq!(script.limit(), Some(Limit::SchemaRegistry("403".into())));

    script.pass(SECOND);
    assert_eq!(script.engine.poll_schema(), Some(asked[0].clone()));
    script
        .engine
        .handle_schema(script.now, asked[0].clone(), Ok(()));
    assert_eq!(script.lend(WANT).records[0].attempt, 1);
}

/// Keys `A` and `B` are parked, and have just got past their first records.
fn recovering() -> Backlog {
    let is_stuck = |key: u8| key.is_ascii_uppercase();
    let mut backlog = Backlog::new(6_000, skewed(2));
    let failing = |key| Some(if is_stuck(key) { NACK } else { Answer::Ack });
    backlog.run(failing, |it| it.has_acked_all_but(is_stuck));
    let before = backlog.acked.len();
    let only_a = |key| Some(if key == b'A' { Answer::Ack } else { NACK });
    backlog.run(only_a, |it| it.acked.len() > before + 300);
    backlog
}

#[test]
fn a_skip_of_damage_ahead_of_the_second_reader_drops_nothing_before_it() {
    let mut backlog = recovering();
    let (script, detail) = (&mut backlog.script, "checksum".into());
    let kind = ObstacleKind::Damaged(5_990);
    script
        .engine
        .handle_obstacle(Stream::Again, &id(0), Some(Obstacle { kind, detail }));
    // With nothing read meanwhile, key A runs out and claims its next record.
    while let Some(batch) = script.engine.lend(script.now, &WANT, 0) {
        backlog.acked.extend(offsets(&batch));
        script.ack(batch.receipt);
    }
    let end = Position::at(5_991);
    assert!(
        script
            .engine
            .handle_skip_unreadable(script.now, &id(0), 5_990, end)
            .is_ok()
    );

    backlog.run(|_| Some(Answer::Ack), |it| it.has_acked_all_but(|_| false));
    backlog.assert_each_once_and_in_order();
}

#[test]
fn a_log_that_looks_short_to_the_second_reader_is_not_taken_to_be_cut() {
    let mut backlog = recovering();
    let script = &mut backlog.script;
    let [first, second] =
        [Stream::First, Stream::Again].map(|it| script.engine.reads(it).remove(0));
    let end = second.from.unwrap();
    let reset = (script.engine).handle_caught_up(script.now, Stream::Again, &id(0), end);
    assert_eq!(reset, None);
    assert!(
        !script.engine.is_reading(&id(0), first.id),
        "it looks again"
    );

    backlog.run(|_| Some(Answer::Ack), |it| it.has_acked_all_but(|_| false));
    backlog.assert_each_once_and_in_order();
}
