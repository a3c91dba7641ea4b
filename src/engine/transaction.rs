//! The one transaction: what has been written into it, and what its commit must record.
//!
//! A write's records settle once the broker has confirmed it, and the commit that follows has
//! them. If that commit is refused they stay settled, and the write goes into the next transaction.
//! So no commit may leave while a settled write is not in the open transaction.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::commits::Need;
use super::ids::{Reason, Ticket, WriteId};
use super::partition::Partitions;
use crate::record::{Outgoing, PartitionId, Place, Record};

/// A transaction takes no further write once it is this large or this old.
const BYTES_MAX: usize = 4 << 20;
const GATHER_TIME: Duration = Duration::from_millis(10);
/// A commit may have to wait for a snapshot. Readers of the outputs wait with it.
const SNAPSHOT_TIME_MAX: Duration = Duration::from_secs(5);

/// A record to write to the dead-letter topic.
#[derive(Clone)]
pub struct Letter {
    pub ticket: Ticket,
    pub partition: PartitionId,
    pub offset: i64,
    pub record: Record,
    pub attempts: u32,
    pub reason: Reason,
}

/// What is written whole or not at all.
#[derive(Clone)]
pub struct Write {
    pub id: WriteId,
    pub content: Content,
}

#[derive(Clone)]
pub enum Content {
    Outputs(Arc<[Outgoing]>),
    Letter(Letter),
}

/// What the transactional producer must do next, short of a commit.
#[derive(Clone, Debug)]
pub enum Step {
    /// Into the open transaction, or a new one.
    Write(Vec<Write>),
    Abort,
}

/// Either way the transaction is over, and nothing of it will be read.
#[derive(Clone, Debug)]
pub enum WriteError {
    /// The broker will never take these. The others may be written again at once.
    Refused(Vec<(WriteId, Reason)>),
    Failed(Reason),
}

#[derive(Default)]
pub(super) struct Transaction {
    stage: Stage,
    /// In the order in which they are written.
    entries: Vec<Entry>,
    bytes: usize,
    letter_bytes: usize,
    needs: Vec<Need>,
    /// Why the settled writes can never be committed.
    doom: Option<Reason>,
}

pub(super) struct Entry {
    pub write: Write,
    pub places: Vec<Place>,
    bytes: usize,
    is_settled: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Stage {
    #[default]
    Closed,
    /// With when it began, and the first entry that is in flight.
    Writing(Instant, usize),
    /// Every entry is in it, and has settled.
    Open(Instant),
    /// It holds a write that must not be read.
    Spoiled,
    Committing,
}

impl Write {
    fn is_letter(&self) -> bool {
        matches!(self.content, Content::Letter(_))
    }
}

impl fmt::Debug for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.id.fmt(f)
    }
}

impl Transaction {
    pub fn stage(&self) -> Stage {
        self.stage
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// A dead letter keeps its record until the commit, so it counts against the buffer.
    pub fn letter_bytes(&self) -> usize {
        self.letter_bytes
    }

    pub fn has_room(&self, now: Instant) -> bool {
        let is_old = matches!(self.stage, Stage::Open(began) if now >= began + GATHER_TIME);
        self.bytes < BYTES_MAX && !is_old
    }

    pub fn add(&mut self, write: Write, bytes: usize) {
        self.bytes += bytes;
        self.letter_bytes += bytes * usize::from(write.is_letter());
        self.entries.push(Entry {
            write,
            places: Vec::new(),
            bytes,
            is_settled: false,
        });
    }

    /// Sends the entries from `first` on, if there are any.
    pub fn send(&mut self, now: Instant, first: usize) -> Option<Step> {
        let writes = Vec::from_iter(self.entries[first..].iter().map(|it| it.write.clone()));
        writes.first()?;
        let began = match self.stage {
            Stage::Open(began) => began,
            _ => now,
        };
        self.stage = Stage::Writing(began, first);
        Some(Step::Write(writes))
    }

    pub fn unsettled(&self) -> impl Iterator<Item = &Write> {
        self.entries
            .iter()
            .filter(|it| !it.is_settled)
            .map(|it| &it.write)
    }

    /// The writes in flight are confirmed. Returns those whose records are to settle now.
    pub fn note_written(&mut self, places: Vec<Vec<Place>>) -> Vec<Write> {
        let Stage::Writing(began, first) = self.stage else {
            unreachable!("one result for each write");
        };
        let unsettled = self.unsettled().cloned().collect();
        for (entry, places) in self.entries[first..].iter_mut().zip(places) {
            (entry.places, entry.is_settled) = (places, true);
        }
        self.stage = Stage::Open(began);
        unsettled
    }

    pub fn need(&mut self, need: Need) {
        match self
            .needs
            .iter_mut()
            .find(|it| it.ownership == need.ownership)
        {
            Some(earlier) => {
                (earlier.version, earlier.end) = (need.version, earlier.end.max(need.end))
            }
            None => self.needs.push(need),
        }
    }

    /// What a commit must record. `None` if none may be sent now.
    pub fn needs(&self, partitions: &Partitions) -> Option<&[Need]> {
        match self.stage {
            _ if !self.is_sound(partitions) => None,
            Stage::Closed if self.needs.is_empty() => Some(&[]),
            Stage::Open(_) => Some(&self.needs),
            _ => None,
        }
    }

    /// Whether its settled writes can still be committed with all of their records.
    pub fn is_sound(&self, partitions: &Partitions) -> bool {
        let mut ownerships = self.needs.iter().map(|it| it.ownership);
        self.doom.is_none() && ownerships.all(|it| partitions.owner(it).is_some())
    }

    pub fn has_settled(&self) -> bool {
        !self.needs.is_empty()
    }

    pub fn doom(&mut self, cause: Reason) {
        self.doom.get_or_insert(cause);
    }

    /// Why the settled writes must be given up now, if they must.
    pub fn take_doom(&mut self, now: Instant, partitions: &Partitions) -> Option<Reason> {
        let cause = match self.stage {
            Stage::Writing(..) | Stage::Committing => return None,
            _ if !self.is_sound(partitions) => {
                "a partition went before the outputs of its records were committed"
            }
            Stage::Open(began) if now >= began + SNAPSHOT_TIME_MAX => {
                "no commit could record the progress that goes with the outputs; check commit.overflow_topic"
            }
            _ => return None,
        };
        if let Stage::Open(_) = self.stage {
            self.stage = Stage::Spoiled;
        }
        Some(self.doom.take().unwrap_or(cause.into()))
    }

    pub fn set_stage(&mut self, stage: Stage) {
        self.stage = stage;
    }

    pub fn take_settled(&mut self) -> Vec<Entry> {
        self.needs.clear();
        self.take(|entry| entry.is_settled)
    }

    pub fn take_unsettled(&mut self, which: impl Fn(&Write) -> bool) -> Vec<Write> {
        let taken = self.take(|entry| !entry.is_settled && which(&entry.write));
        taken.into_iter().map(|entry| entry.write).collect()
    }

    fn take(&mut self, which: impl Fn(&Entry) -> bool) -> Vec<Entry> {
        let taken = Vec::from_iter(self.entries.extract_if(.., |entry| which(entry)));
        for entry in &taken {
            self.bytes -= entry.bytes;
            self.letter_bytes -= entry.bytes * usize::from(entry.write.is_letter());
        }
        taken
    }
}
