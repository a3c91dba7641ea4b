//! The readers' side: fetching what the engine asks for, and finding that a log has changed.

use std::time::Duration;

use pillion::engine::{ReadId, Reset, Sifted, Stream};
use pillion::record::Position;

use super::World;

/// The reader's place in one partition.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    read: ReadId,
    /// `None` for the start of the log.
    position: Option<Position>,
    is_paused: bool,
    announced_end: Option<i64>,
}

impl World {
    pub(super) fn has_read_all(&self) -> bool {
        let mut cursors = self.cursors[Stream::First as usize].iter().zip(&self.logs);
        cursors.all(|(cursor, log)| cursor.is_some_and(|it| it.announced_end == Some(log.end)))
    }

    /// Reads from whichever partition the client has fetched; the engine can only pause them.
    pub(super) fn read(&mut self, stream: Stream) {
        let flow = self.engine.poll_flow(self.now, stream, Duration::ZERO);
        for (ids, is_paused) in [(&flow.resume, false), (&flow.pause, true)] {
            for id in ids {
                self.trace(format_args!("  fetching {id}: {}", !is_paused));
                if let Some(cursor) = &mut self.cursors[stream as usize][self.ledger.partition(id)]
                {
                    cursor.is_paused = is_paused;
                }
                self.ledger.reached.insert("fetching paused");
            }
        }
        // The real one also replaces its client now and then, for reasons of its own.
        let is_replaced = !self.is_calm && self.rng.u8(..50) == 0;
        if flow.have_reads_changed || is_replaced {
            self.follow_reads(stream, is_replaced);
        }
        let has_news = |&partition: &usize| {
            let (cursor, log) = (
                &self.cursors[stream as usize][partition],
                &self.logs[partition],
            );
            let is_cut = |it: &Cursor| it.position.is_some_and(|at| log.cut_before(at).is_some());
            cursor.is_some_and(|it| {
                !it.is_paused && (it.announced_end != Some(log.end) || is_cut(&it))
            })
        };
        let fetched: Vec<usize> = (0..self.logs.len()).filter(has_news).collect();
        match self.rng.choice(fetched) {
            Some(partition) if flow.room > 0 => {
                self.read_from(stream, partition, flow.room);
                self.woken.reader |= stream == Stream::First;
                self.woken.rereader |= stream == Stream::Again;
            }
            Some(_) => self.reach("full buffer"),
            None => {}
        }
    }

    fn follow_reads(&mut self, stream: Stream, is_replaced: bool) {
        let old = std::mem::replace(
            &mut self.cursors[stream as usize],
            vec![None; self.logs.len()],
        );
        for read in self.engine.reads(stream) {
            let partition = self.ledger.partition(&read.partition);
            let kept = old[partition].filter(|old| old.read == read.id && !is_replaced);
            self.cursors[stream as usize][partition] = kept.or(Some(Cursor {
                read: read.id,
                position: read.from,
                is_paused: read.is_paused,
                announced_end: None,
            }));
        }
    }

    fn read_from(&mut self, stream: Stream, partition: usize, mut room: usize) {
        let (log, cursor) = (
            &self.logs[partition],
            self.cursors[stream as usize][partition].as_mut().unwrap(),
        );
        assert!(
            self.engine.is_reading(&log.id, cursor.read),
            "wake-up: a read ended unannounced"
        );
        if let Some(cut) = cursor.position.and_then(|at| log.cut_before(at)) {
            let reset = self.engine.handle_truncated(self.now, stream, &log.id, cut);
            self.follow_reset(partition, reset);
            return self.reach("log truncated");
        }
        let mut next = cursor.position.map_or(log.start, |at| at.offset);
        if !(log.start..=log.end).contains(&next) {
            self.engine.handle_out_of_range(stream, &log.id);
            return self.reach("out of range");
        }
        let mut records = Vec::new();
        while room > 0
            && records.len() < self.plan.records_per_read
            && let Some(entry) = log.first_from(next)
        {
            let fetched = entry.fetch();
            room = room.saturating_sub(fetched.cost());
            self.fetched
                .push((fetched.record.clone(), fetched.record.touch() - 1));
            next = entry.offset + 1;
            cursor.position = Some(Position {
                offset: next,
                ..fetched.position
            });
            records.push(fetched);
        }
        let route = self.plan.route_of(&log.id);
        if let Some(filter) = &route.filter {
            filter.sift(&log.id, &mut records);
            if let Some(last) = records.last_mut().filter(|_| route.schemas_of.is_some()) {
                last.sifted = Sifted::Undecided;
                self.ledger.reached.insert("filter undecided");
            }
        }
        let reset = if records.is_empty() {
            let end = Position {
                offset: log.end,
                leader_epoch: log.last_epoch(),
            };
            (cursor.position, cursor.announced_end) = (Some(end), Some(log.end));
            self.engine.handle_caught_up(self.now, stream, &log.id, end)
        } else {
            self.engine
                .handle_records(self.now, stream, &log.id, records)
        };
        self.trace(format_args!("  read {} up to {next}, {stream:?}", log.id));
        if stream == Stream::Again {
            self.reach("read again");
        }
        self.follow_reset(partition, reset);
        self.fetched
            .retain(|(record, alone)| record.touch() > *alone);
        let sizes = self.fetched.iter().map(|(record, _)| record.size());
        (self.ledger).check_memory(&self.plan, &self.engine.snapshot(self.now), sizes);
    }

    fn follow_reset(&mut self, partition: usize, reset: Option<Reset>) {
        let log = &self.logs[partition];
        assert!(
            reset.is_none() || log.has_lost_records,
            "P2: {} was taken for reset",
            log.id
        );
        if let Some(Reset::Back(cut)) = reset {
            self.ledger.go_back(partition, cut);
            self.reach("went back");
        }
    }
}
