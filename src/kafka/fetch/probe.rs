//! Reads of single offsets: for one record, or to find out what can be read around damage.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::reader::{Chunk, Finding, Reader, Start};
use super::settings::FetchSize;
use super::stalls::{PROBE_WAIT, Stalls};
use crate::engine::ObstacleKind;
use crate::kafka::security::Security;
use crate::record::{PartitionId, Position, Record};

const TIMEOUT: Duration = Duration::from_secs(60);
const RECORD_TIMEOUT: Duration = Duration::from_secs(10);
const BUFFER_BYTES: usize = 1 << 20;

/// The first thing that a read from some offset gives.
#[derive(Clone, Copy, PartialEq)]
enum First {
    /// A record, or the end of the log.
    Offset(i64),
    /// An error or nothing. With the first offset of the batch at fault, where that is known.
    Unreadable(Option<i64>),
    /// The log does not hold that offset.
    OutOfRange,
}

/// `None` if the log holds no readable record at `offset`.
pub fn record_at(
    security: &Security,
    id: &PartitionId,
    offset: i64,
) -> Result<Option<Record>, String> {
    let (first, record) = read_first(security, id, offset, RECORD_TIMEOUT)?;
    Ok(record.filter(|_| first == First::Offset(offset)))
}

/// Whether the log holds records in a gap that a reader was served.
pub fn hides_records(
    security: &Security,
    id: &PartitionId,
    gap: &Range<i64>,
) -> Result<bool, String> {
    // The last offset may be a transaction marker, and the middle may be as lost as the start.
    for offset in [gap.end - 1, gap.start.midpoint(gap.end)] {
        if !matches!(first_from(security, id, offset)?, First::Offset(first) if first >= gap.end) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The first offset after `start` from which reading gets past what stops it there. Damage can hide
/// the length of its batch, so this tries offsets. `log_end` is the answer if there is no other.
pub fn end_of_unreadable(
    security: &Security,
    id: &PartitionId,
    start: i64,
    log_end: i64,
) -> Result<i64, String> {
    let at_start = first_from(security, id, start)?;
    if at_start == First::Offset(start) {
        return Ok(start);
    }
    search(start, log_end, |offset| {
        Ok(match (at_start, first_from(security, id, offset)?) {
            // The broker passes over the damage to `beyond`, and so over good records.
            (First::Offset(beyond), First::Offset(first)) => first < beyond || offset >= beyond,
            (_, First::Offset(_)) => true,
            // Other damage, with perhaps good records before it.
            (First::Unreadable(Some(ours)), First::Unreadable(Some(batch))) => batch > ours,
            (_, First::Unreadable(_) | First::OutOfRange) => false,
        })
    })
}

/// The lowest offset in `start + 1..=end` that is past. Steps double, so a near one is found soon.
fn search(
    start: i64,
    end: i64,
    is_past: impl Fn(i64) -> Result<bool, String>,
) -> Result<i64, String> {
    let (mut low, mut high, mut step) = (start, end, 1);
    while low + 1 < high {
        let offset = (low + step).min(low.midpoint(high));
        if is_past(offset)? {
            high = offset;
        } else {
            (low, step) = (offset, step * 2);
        }
    }
    Ok(high)
}

fn first_from(security: &Security, id: &PartitionId, offset: i64) -> Result<First, String> {
    match read_first(security, id, offset, TIMEOUT)? {
        (First::OutOfRange, _) => Err("the log has changed".into()),
        (first, _) => Ok(first),
    }
}

/// A reader of its own for each trial, so that no reply or error can be an earlier one's.
fn read_first(
    security: &Security,
    id: &PartitionId,
    offset: i64,
    timeout: Duration,
) -> Result<(First, Option<Record>), String> {
    let mut chunk = Chunk::default();
    let mut reader = Reader::open(security, BUFFER_BYTES, FetchSize::SMALLEST, PROBE_WAIT)?;
    let start = Start {
        partition: id.clone(),
        from: Some(Position::at(offset)),
        is_paused: false,
        trusted_gap: i64::MAX,
    };
    let first = match reader.start(vec![start]) {
        Ok(()) => await_first(&mut reader, id, &mut chunk, timeout),
        Err(code) => Err(code.to_string()),
    };
    reader.close();
    Ok((first?, chunk.records.pop().map(|fetched| fetched.record)))
}

fn await_first(
    reader: &mut Reader,
    id: &PartitionId,
    chunk: &mut Chunk,
    timeout: Duration,
) -> Result<First, String> {
    let mut deadline = Instant::now() + timeout;
    let (mut stalls, mut full_replies) = (Stalls::patient(), 0);
    let mut cause = "the broker did not answer".to_owned();
    while Instant::now() < deadline {
        stalls.note_read(false, !reader.read(chunk, 1, 1));
        if let Some(record) = chunk.records.first() {
            return Ok(First::Offset(record.position.offset));
        }
        match chunk.runs.pop().and_then(|run| run.then) {
            Some(Finding::CaughtUp(end)) => return Ok(First::Offset(end.offset)),
            Some(Finding::Fault(fault)) if fault.obstacle.kind == ObstacleKind::FetchFailing => {
                return Err(fault.obstacle.detail.to_string());
            }
            Some(Finding::Fault(fault)) => return Ok(First::Unreadable(fault.batch)),
            Some(_) => return Ok(First::OutOfRange),
            None => {}
        }
        let (statistics, error) = reader.poll_news();
        cause = error.unwrap_or(cause);
        // Replies are empty too under a quota, in an election, and amid aborted transactions.
        if let Some(json) = statistics {
            let report = stalls.look(Instant::now(), &json, &reader.meter().replies(), &[id]);
            let mut obstacles = report.obstacles.iter().flat_map(|(_, it)| it);
            if obstacles.any(|it| matches!(it.kind, ObstacleKind::Unreadable(_))) {
                return Ok(First::Unreadable(None));
            }
        }
        // Aborted transactions give no record, and there may be gigabytes of them to read through.
        let now = Instant::now();
        let replies = reader.meter().totals(now).full_replies;
        if std::mem::replace(&mut full_replies, replies) != replies {
            deadline = now + timeout;
        }
        std::thread::park_timeout(Duration::from_millis(50));
    }
    Err(cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_finds_the_first_offset_that_is_past_or_else_the_end() {
        for first in 11..=300 {
            assert_eq!(
                search(10, 200, |offset| Ok(offset >= first)),
                Ok(first.min(200))
            );
        }
    }
}
