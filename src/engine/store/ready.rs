//! The lanes that can be lent, in the order of their turns.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use crate::engine::ids::LaneId;

/// The offset of a lane's first record, and the lane.
type Entry = (i64, LaneId);

/// Lanes go oldest first, which keeps a hot key from falling behind. Those that lag, being retried
/// or parked, are always the oldest, so they take turns with each other and with the rest.
#[derive(Default)]
pub struct ReadyLanes {
    /// Most arrive in order and pass through a queue; only those that come back pay for the heap.
    in_order: VecDeque<Entry>,
    returned: BinaryHeap<Reverse<Entry>>,
    lagging: VecDeque<Entry>,
    /// The last batch took lagging lanes and none of the others.
    were_others_passed_over: bool,
    do_others_go_first: bool,
}

impl ReadyLanes {
    #[inline]
    pub fn push(&mut self, entry: Entry, is_lagging: bool) {
        if is_lagging {
            self.lagging.push_back(entry);
        } else if self.in_order.back().is_none_or(|&last| last < entry) {
            self.in_order.push_back(entry);
        } else {
            self.returned.push(Reverse(entry));
        }
    }

    /// For a lane that was popped and not used.
    pub fn put_back(&mut self, entry: Entry, is_lagging: bool) {
        match is_lagging {
            true => self.lagging.push_front(entry),
            false => self.returned.push(Reverse(entry)),
        }
    }

    pub fn begin_batch(&mut self) {
        self.do_others_go_first = self.were_others_passed_over;
        self.were_others_passed_over = !self.do_others_go_first && !self.lagging.is_empty();
    }

    /// The offset of the lane that is next.
    #[inline]
    pub fn peek(&self) -> Option<i64> {
        let lagging = self.lagging.front().map(|&(offset, _)| offset);
        match self.do_others_go_first {
            true => self.oldest_other().or(lagging),
            false => lagging.or_else(|| self.oldest_other()),
        }
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Entry> {
        let next = self.peek()?;
        let is_next = |entry: &mut Entry| entry.0 == next;
        self.lagging.pop_front_if(is_next).or_else(|| {
            self.were_others_passed_over = false;
            let in_order = self.in_order.pop_front_if(is_next);
            in_order.or_else(|| self.returned.pop().map(|Reverse(entry)| entry))
        })
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.in_order.len() + self.returned.len() + self.lagging.len()
    }

    /// In no particular order.
    pub fn iter(&self) -> impl Iterator<Item = LaneId> {
        let returned = self.returned.iter().map(|Reverse(entry)| entry);
        let entries = self.in_order.iter().chain(returned).chain(&self.lagging);
        entries.map(|&(_, lane)| lane)
    }

    pub fn retain(&mut self, mut is_kept: impl FnMut(LaneId) -> bool) {
        self.in_order.retain(|&(_, lane)| is_kept(lane));
        self.returned.retain(|&Reverse((_, lane))| is_kept(lane));
        self.lagging.retain(|&(_, lane)| is_kept(lane));
    }

    pub fn trim(&mut self) {
        self.in_order.shrink_to(2 * self.in_order.len());
        self.returned.shrink_to(2 * self.returned.len());
        self.lagging.shrink_to(2 * self.lagging.len());
    }

    #[inline]
    fn oldest_other(&self) -> Option<i64> {
        let in_order = self.in_order.front().map(|&(offset, _)| offset);
        match self.returned.peek() {
            None => in_order,
            Some(&Reverse((offset, _))) => Some(in_order.map_or(offset, |other| other.min(offset))),
        }
    }
}
