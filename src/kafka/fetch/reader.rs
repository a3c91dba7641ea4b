//! One client that fetches partitions from given positions, and lets nothing doubtful through.
//!
//! librdkafka reports a damaged batch in order and then reads on. Here every such finding is a
//! barrier: the partition stops, and nothing that was fetched past it comes out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::error::RDKafkaErrorCode;

use super::meter::Meter;
use super::settings::{self, FetchSize, RECEIVE_LIMIT};
use crate::engine::{Fetched, Obstacle, ObstacleKind};
use crate::kafka::client::{self, Plain};
use crate::kafka::ffi::fetcher::{Fetcher, News};
use crate::kafka::security::Security;
use crate::record::{PartitionId, Position};

/// With no high watermark to go by, a leap this long is taken for a damaged offset.
const LEAP_MAX: i64 = 1 << 32;

pub struct Reader {
    fetcher: Fetcher<Meter>,
    meter: Arc<Meter>,
    /// One for each partition that has been started and not stopped.
    cursors: BTreeMap<PartitionId, Cursor>,
    log: Plain,
    receive_limit: String,
    scratch: Vec<u8>,
}

struct Cursor {
    /// Where the next record is expected.
    next: Option<i64>,
    /// The high watermark, when it was last looked at.
    end: i64,
    /// A longer gap between offsets is reported.
    trusted_gap: i64,
    is_paused: bool,
    is_at_end: bool,
}

/// Where to read a partition.
pub struct Start {
    pub partition: PartitionId,
    /// `None` for the start of the log.
    pub from: Option<Position>,
    pub is_paused: bool,
    pub trusted_gap: i64,
}

/// What has been read and not yet used.
#[derive(Default)]
pub struct Chunk {
    pub records: Vec<Fetched>,
    /// Which partitions `records` are from, in order.
    pub runs: Vec<Run>,
}

/// Consecutive records of one partition.
pub struct Run {
    pub partition: PartitionId,
    pub len: usize,
    /// What came just after them.
    pub then: Option<Finding>,
}

/// All but the first stop the partition.
#[derive(Debug)]
pub enum Finding {
    CaughtUp(Position),
    /// The log was cut here, and may have been filled again.
    Truncated(Position),
    OutOfRange,
    /// No record came for these offsets. Compaction and transactions leave such gaps, but a broker
    /// also passes over the rest of a damaged segment without a word.
    Gap(std::ops::Range<i64>),
    Fault(Fault),
}

#[derive(Debug)]
pub struct Fault {
    pub obstacle: Obstacle,
    /// The first offset of the batch at fault, where librdkafka says.
    pub batch: Option<i64>,
    /// False if trying again could only waste memory, or pass over records.
    pub may_pass: bool,
}

impl Reader {
    /// Wakes the calling thread when there is something to read.
    pub fn open(
        security: &Security,
        buffer_bytes: usize,
        size: FetchSize,
        wait: Duration,
    ) -> Result<Self, String> {
        let mut settings =
            security.complete_consumer(settings::of_reader(buffer_bytes, size, wait));
        let size = settings::fit_under_limit(&mut settings);
        let meter = Arc::new(Meter::new(size.bytes.min(size.bytes_per_partition) / 2));
        let fetcher = Fetcher::new(&settings, meter.clone()).map_err(client::describe_refusal)?;
        security.enrol(fetcher.client());
        Ok(Self {
            fetcher,
            meter,
            cursors: BTreeMap::new(),
            log: Plain::default(),
            receive_limit: settings.get(RECEIVE_LIMIT).unwrap_or_default().to_owned(),
            scratch: Vec::new(),
        })
    }

    /// Closes on another thread, since that can wait for a name to resolve.
    pub fn close(self) {
        std::thread::spawn(move || drop(self));
    }

    pub fn meter(&self) -> &Meter {
        &self.meter
    }

    /// After an error here or in a pause, the reader is in doubt and must be closed.
    pub fn start(&mut self, starts: Vec<Start>) -> Result<(), RDKafkaErrorCode> {
        starts.iter().for_each(|start| self.stop(&start.partition));
        let positions = starts
            .iter()
            .map(|it| (it.partition.clone(), it.from, it.is_paused));
        self.fetcher.start(&Vec::from_iter(positions))?;
        for start in starts {
            let cursor = Cursor {
                next: start.from.map(|from| from.offset),
                end: 0,
                trusted_gap: start.trusted_gap,
                is_paused: start.is_paused,
                is_at_end: false,
            };
            self.cursors.insert(start.partition, cursor);
        }
        Ok(())
    }

    pub fn stop(&mut self, id: &PartitionId) {
        self.cursors.remove(id);
        self.fetcher.stop(id);
    }

    pub fn trust_gaps(&mut self, topic: &str, length: i64) {
        let of_topic = (self.cursors.iter_mut()).filter(|(id, _)| *id.topic == *topic);
        of_topic.for_each(|(_, cursor)| cursor.trusted_gap = length);
    }

    /// A pause throws away what has been fetched for the partition and not read.
    pub fn set_paused(
        &mut self,
        ids: &[PartitionId],
        is_paused: bool,
    ) -> Result<(), RDKafkaErrorCode> {
        let changed = ids.iter().filter(|id| {
            let cursor = self.cursors.get_mut(id);
            cursor.is_some_and(|it| std::mem::replace(&mut it.is_paused, is_paused) != is_paused)
        });
        self.fetcher.set_paused(changed, is_paused)
    }

    /// The partitions that are started and not paused.
    pub fn fetching(&self) -> impl Iterator<Item = &PartitionId> {
        let unpaused = self.cursors.iter().filter(|(_, cursor)| !cursor.is_paused);
        unpaused.map(|(id, _)| id)
    }

    /// How many partitions have not been read to their end.
    pub fn backlogged(&self) -> usize {
        self.cursors.values().filter(|it| !it.is_at_end).count()
    }

    /// How many messages wait to be read.
    pub fn queued(&self) -> usize {
        self.fetcher.queued()
    }

    /// Adds to `chunk` until the records' cost reaches `room`, or `messages` have been read. False
    /// if the queue ran dry first.
    pub fn read(&mut self, chunk: &mut Chunk, mut room: usize, mut messages: usize) -> bool {
        let Self {
            fetcher,
            cursors,
            scratch,
            ..
        } = self;
        let mut stopped = Vec::new();
        // The partition of the last run, while that can still grow.
        let mut current: Option<(_, &mut Cursor)> = None;
        while room > 0
            && messages > 0
            && let Some(message) = fetcher.pop()
        {
            messages -= 1;
            if (current.as_ref()).is_none_or(|(source, _)| *source != message.source()) {
                current = None;
                let Some(partition) = message.partition().filter(|id| !stopped.contains(id)) else {
                    continue;
                };
                let Some(cursor) = cursors.get_mut(&partition) else {
                    continue;
                };
                current = Some((message.source(), cursor));
                chunk.runs.push(Run {
                    partition,
                    len: 0,
                    then: None,
                });
            }
            let (_, cursor) = current.as_mut().expect("set above");
            let run = chunk.runs.last_mut().expect("pushed above");
            let (id, offset) = (&run.partition, message.offset());
            run.then = match message.error() {
                Ok(()) if cursor.next == Some(offset) => None,
                Ok(()) => cursor.check_leap(offset, || fetcher.watermarks(id)),
                Err(RDKafkaErrorCode::PartitionEOF) => {
                    Some(cursor.reach_end(offset, fetcher.position(id), fetcher.watermarks(id)))
                }
                Err(code) => {
                    let at = cursor.next.unwrap_or(offset);
                    Some(explain(
                        code,
                        &message.error_text(),
                        at,
                        offset,
                        &self.receive_limit,
                    ))
                }
            };
            match &run.then {
                None => {
                    (cursor.next, cursor.is_at_end) = (Some(offset + 1), false);
                    let fetched = message.copy(scratch);
                    room = room.saturating_sub(fetched.cost());
                    chunk.records.push(fetched);
                    run.len += 1;
                }
                Some(Finding::CaughtUp(_)) => current = None,
                Some(_) => {
                    stopped.push(run.partition.clone());
                    current = None;
                }
            }
        }
        stopped.iter().for_each(|id| self.stop(id));
        self.scratch.shrink_to(1 << 20);
        room == 0 || messages == 0
    }

    /// Passes on the client's log. Returns its newest statistics, and its last error, if there are
    /// new ones.
    pub fn poll_news(&mut self) -> (Option<Vec<u8>>, Option<String>) {
        let (mut statistics, mut last_error) = (None, None);
        while let Some(news) = self.fetcher.poll_news() {
            let cannot_connect = match news {
                News::Statistics(json) => {
                    statistics = Some(json);
                    continue;
                }
                News::Log(level, facility, message) => {
                    self.log.note_log(level, &facility, &message)
                }
                // Says nothing that the errors of the single brokers have not.
                News::Error(RDKafkaErrorCode::AllBrokersDown, _) => continue,
                News::Error(_, reason) => {
                    let diagnosed = self.log.note_error(&reason);
                    let diagnosis = self.log.diagnosis().filter(|_| diagnosed.is_ok());
                    last_error = Some(diagnosis.map_or(reason, |it| it.to_string()));
                    diagnosed.ok().flatten()
                }
            };
            cannot_connect.inspect(|cause| tracing::debug!(cause, "a reader cannot connect"));
        }
        (statistics, last_error)
    }
}

impl Cursor {
    /// librdkafka has fetched all there is, up to `offset`. `popped` is just after the last record
    /// or transaction marker.
    fn reach_end(
        &mut self,
        offset: i64,
        popped: Option<Position>,
        log: Option<std::ops::Range<i64>>,
    ) -> Finding {
        if let Some(next) = self.next.filter(|next| offset - next > self.trusted_gap) {
            return Finding::Gap(next..offset);
        }
        let leader_epoch = popped.and_then(|it| it.leader_epoch);
        // Aborted records whose marker is behind an open transaction may be of a later epoch.
        let is_held_up = log.is_some_and(|log| log.end > offset);
        let unread = self.next.unwrap_or(0)..offset;
        let end =
            (popped.filter(|it| is_held_up && unread.contains(&it.offset))).unwrap_or(Position {
                offset,
                leader_epoch,
            });
        (self.next, self.is_at_end) = (Some(offset), true);
        Finding::CaughtUp(end)
    }

    /// A record has come at another offset than the next. A batch's first offset is outside its
    /// checksum, so this is the only place where damage to it can show.
    #[cold]
    fn check_leap(
        &mut self,
        offset: i64,
        watermarks: impl Fn() -> Option<std::ops::Range<i64>>,
    ) -> Option<Finding> {
        // Before the watermark, since a new leader's can be below what has been fetched.
        if (self.next)
            .is_some_and(|next| offset > next && offset - next <= self.trusted_gap.min(LEAP_MAX))
        {
            return None;
        }
        if offset >= self.end || self.next.is_none() {
            let log = watermarks();
            self.next = self
                .next
                .or(log.as_ref().map(|log| log.start.clamp(0, offset.max(0))));
            self.end = log.map_or(self.next.unwrap_or(0) + LEAP_MAX, |log| log.end);
        }
        let next = self.next.unwrap_or(offset.min(self.end));
        let damaged = |detail: String, may_pass| {
            Some(Finding::Fault(Fault {
                obstacle: Obstacle {
                    kind: ObstacleKind::Damaged(next),
                    detail: detail.into(),
                },
                batch: None,
                may_pass,
            }))
        };
        if offset >= self.end {
            let end = self.end;
            damaged(
                format!("a record claims offset {offset}, past the log's end at {end}"),
                true,
            )
        } else if offset < next {
            // A new fetch would leave this record out, and show nothing amiss.
            damaged(
                format!("a record claims offset {offset}, which has been read"),
                false,
            )
        } else {
            (offset - next > self.trusted_gap).then_some(Finding::Gap(next..offset))
        }
    }
}

/// What a fetch error means. `at` is the first offset that has not been read, and `offset` the error's.
fn explain(
    code: RDKafkaErrorCode,
    text: &str,
    at: i64,
    offset: i64,
    receive_limit: &str,
) -> Finding {
    use RDKafkaErrorCode::*;
    let (kind, batch, detail) = match code {
        AutoOffsetReset => return explain_reset(text),
        // The checksum has passed, and the broker unpacked the batch when it took it.
        BadCompression if text.contains("codec 0x4") => {
            let detail = format!("{RECEIVE_LIMIT} is {receive_limit}");
            (ObstacleKind::BatchTooLarge(at), Some(offset), detail)
        }
        BadMessage | BadCompression | NotImplemented => {
            (ObstacleKind::Damaged(at), Some(offset), text.into())
        }
        InvalidMessage => (ObstacleKind::Damaged(at), None, text.into()),
        Unknown | MessageSizeTooLarge => (ObstacleKind::Unreadable(at), None, text.into()),
        TopicAuthorizationFailed => {
            let detail = "the ACLs deny this client; grant it Read on the topic";
            (ObstacleKind::FetchFailing, None, detail.into())
        }
        _ => (ObstacleKind::FetchFailing, None, text.into()),
    };
    Finding::Fault(Fault {
        may_pass: !matches!(kind, ObstacleKind::BatchTooLarge(_)),
        obstacle: Obstacle {
            kind,
            detail: detail.into(),
        },
        batch,
    })
}

/// Where a log was cut is only in the text: `... broker end offset is 50 (offset leader epoch 3) ...`.
fn explain_reset(text: &str) -> Finding {
    let cut = || {
        let (_, rest) = text.split_once("broker end offset is ")?;
        let (offset, rest) = rest.split_once(" (offset leader epoch ")?;
        let epoch: i32 = rest.split_once(')')?.0.parse().ok()?;
        Some(match offset.parse().ok()? {
            // The log has no epoch in common with the one that was read.
            ..0 => Position::at(0),
            offset => Position {
                offset,
                leader_epoch: (epoch >= 0).then_some(epoch),
            },
        })
    };
    cut().map_or(Finding::OutOfRange, Finding::Truncated)
}
