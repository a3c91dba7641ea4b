//! Progress that does not fit a commit, on its way to the overflow topic.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::engine::ids::{Ownership, Reason};
use crate::engine::partition::{Draft, Partition, Partitions};
use crate::engine::progress::Progress;
use crate::engine::progress::metadata::{self, Kept, Pointer, SNAPSHOT_PART_BYTES};

const RETRY_DELAY: Duration = Duration::from_secs(2);

/// Records for the overflow topic, each a key and a value. The keys are unique within a group.
pub struct OverflowWrite {
    pub id: OverflowId,
    pub parts: Vec<(String, Vec<u8>)>,
}

/// `None` for a trial.
#[derive(Clone, Copy, Debug)]
pub struct OverflowId(Option<Ownership>);

pub struct Overflow {
    state: State,
    error: Option<Reason>,
    writes: VecDeque<OverflowWrite>,
}

/// Lending counts on the topic only once a write has shown that it works.
#[derive(PartialEq)]
enum State {
    Unset,
    TryAt(Instant),
    Trying,
    Working,
}

impl Overflow {
    pub fn new(is_set: bool, now: Instant) -> Self {
        Self {
            state: if is_set {
                State::TryAt(now)
            } else {
                State::Unset
            },
            error: None,
            writes: VecDeque::new(),
        }
    }

    pub fn is_set(&self) -> bool {
        self.state != State::Unset
    }

    pub fn is_working(&self) -> bool {
        self.state == State::Working
    }

    pub fn error(&self) -> Option<Reason> {
        self.error.clone()
    }

    pub fn has_write(&self) -> bool {
        !self.writes.is_empty()
    }

    pub fn poll_write(&mut self) -> Option<OverflowWrite> {
        self.writes.pop_front()
    }

    pub fn try_topic(&mut self, now: Instant) {
        if matches!(self.state, State::TryAt(at) if at <= now) {
            self.state = State::Trying;
            self.writes.push_back(OverflowWrite {
                id: OverflowId(None),
                parts: vec![("trial".into(), Vec::new())],
            });
        }
    }

    pub fn write(
        &mut self,
        now: Instant,
        partition: &mut Partition,
        mut draft: Draft,
        progress: &Progress,
    ) {
        let (bytes, checksum, kept) = metadata::write_snapshot(progress);
        let is_second_key = partition.checkpoint.is_second_key_free();
        draft.pointer = Some(Pointer {
            is_second_key,
            checksum,
            parts: Vec::new(),
        });
        if let Kept::Below(end) = kept {
            draft.covered_end = end;
        }
        partition.checkpoint.begin_snapshot(now, draft, bytes.len());
        let key = |part| format!("{}/{}/{part}", partition.id, u8::from(is_second_key));
        let parts = bytes.chunks(SNAPSHOT_PART_BYTES).enumerate();
        self.writes.push_back(OverflowWrite {
            id: OverflowId(Some(partition.ownership)),
            parts: parts
                .map(|(part, bytes)| (key(part), bytes.to_vec()))
                .collect(),
        });
    }

    pub fn handle(
        &mut self,
        now: Instant,
        OverflowId(ownership): OverflowId,
        written: Result<Vec<(i32, i64)>, Reason>,
        partitions: &mut Partitions,
    ) {
        self.error = written.as_ref().err().cloned();
        self.state = match written {
            Ok(_) => State::Working,
            Err(_) => State::TryAt(now + RETRY_DELAY),
        };
        if let Some(partition) = ownership.and_then(|it| partitions.owner_mut(it)) {
            partition.checkpoint.end_snapshot(now, written.ok());
        }
    }
}
