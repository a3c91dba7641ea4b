//! One kind of look-up, of which at most one is open at a time.

use std::time::Instant;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Errand {
    /// The next may start at this time.
    Idle(Instant),
    Running,
    /// Still open, but the group has moved on since it was asked.
    Outdated,
}

impl Errand {
    /// True if the caller should ask now.
    pub fn start(&mut self, now: Instant) -> bool {
        let is_due = matches!(*self, Self::Idle(at) if at <= now);
        if is_due {
            *self = Self::Running;
        }
        is_due
    }

    pub fn outdate(&mut self) {
        if *self == Self::Running {
            *self = Self::Outdated;
        }
    }

    /// The answer has come. True if it still counts.
    pub fn finish(&mut self, next_at: Instant) -> bool {
        std::mem::replace(self, Self::Idle(next_at)) == Self::Running
    }
}
