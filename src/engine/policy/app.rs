//! Telling an app that is down from one that declines some records' pushes.

use std::time::{Duration, Instant};

use crate::engine::ids::{Reason, Ticket};
use crate::plumbing::Backoff;

/// So many lanes declined in a row are an outage. If one push in twenty is declined at random, that
/// happens once in 25 billion pushes.
const LANES_FOR_OUTAGE: u32 = 8;
const RETRIES: Backoff = Backoff::millis(100, 5_000);

/// A push that the app did not take.
#[derive(Clone, Debug)]
pub struct Decline {
    pub kind: DeclineKind,
    pub retry_after: Option<Duration>,
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeclineKind {
    /// The app never saw it.
    Unreachable,
    /// The app is shedding load, which is never the record's fault.
    Busy,
    /// A status that a wrong URL, a wrong token or a proxy gives, and that one record may too.
    Doubtful,
}

#[derive(Default)]
pub struct App {
    /// The newest lease whose push was taken.
    taken: u64,
    /// Lanes declined for their first time since then. Those declined before come back together,
    /// and would look like an outage.
    streak: u32,
    /// The records declined since then, unless the app named their delay.
    declined: Vec<Ticket>,
    outage: Option<Outage>,
    /// The newest lease when a push was last declined in an outage.
    down_at: u64,
}

struct Outage {
    reason: Reason,
    tries: u32,
    until: Instant,
}

impl App {
    pub fn note_decline(&mut self, now: Instant, decline: &Decline, is_new: bool) {
        self.streak = self.streak.saturating_add(is_new.into());
        let is_down = is_new && self.streak >= LANES_FOR_OUTAGE;
        if !is_down && decline.kind != DeclineKind::Unreachable {
            return;
        }
        let (tries, until) = match &self.outage {
            // Pushes that were in flight together fail together, and count once.
            Some(outage) if outage.until > now => (outage.tries, outage.until),
            outage => {
                let tries = outage.as_ref().map_or(1, |it| it.tries.saturating_add(1));
                (tries, now + RETRIES.after(tries))
            }
        };
        self.outage = Some(Outage {
            reason: decline.reason.clone(),
            tries,
            // A longer wait is its lane's alone: a few busy keys must not stop the rest for an hour.
            until: until.max(now + decline.retry_after.unwrap_or_default().min(RETRIES.longest)),
        });
    }

    /// Takes the newest lease when the record was last declined, or 0, and the newest now. True if
    /// the app has since taken a later push, and has not been down.
    pub fn note_declined(
        &mut self,
        ticket: Ticket,
        (before, newest): (u64, u64),
        has_own_delay: bool,
    ) -> bool {
        if self.outage.is_some() {
            self.down_at = newest;
        }
        let has_taken_since = self.taken > before;
        if (before == 0 || has_taken_since) && !has_own_delay {
            self.declined.push(ticket);
        }
        before > self.down_at && has_taken_since
    }

    /// Returns the records that were declined in the outage that this ends.
    pub fn note_taken(&mut self, lease: u64) -> Vec<Ticket> {
        (self.taken, self.streak) = (self.taken.max(lease), 0);
        let declined = std::mem::take(&mut self.declined);
        self.outage.take().map_or(Vec::new(), |_| declined)
    }

    pub fn outage(&self) -> Option<(&Reason, Instant)> {
        self.outage.as_ref().map(|it| (&it.reason, it.until))
    }

    /// How long until pushes are tried again.
    pub fn wait(&self, now: Instant) -> Duration {
        (self.outage()).map_or(Duration::ZERO, |(_, at)| at.saturating_duration_since(now))
    }
}
