//! Finding the record that kills the pod, from a partition's count of owners that died in a row.
//!
//! One death changes nothing. After two, commits keep close behind lending, so that the next death
//! leaves the commit just before the record. After three, the records there are lent one at a
//! time, each named in a commit first, and a death is charged to the one that was named.

use std::time::{Duration, Instant};

use crate::engine::progress::metadata::{Owner, Suspect};

const DEATHS_TO_STEP: u32 = 2;
const DEATHS_TO_SINGLE_OUT: u32 = 3;
/// While stepping, at most this many records are lent that no commit has caught up with.
const STEP_RECORDS: usize = 100;
const SUSPECTS: u32 = 128;
/// An owner that outlives the leases of this much lending has got past whatever killed the last.
const PROBATION: Duration = Duration::from_secs(10);

pub struct Deaths {
    count: u32,
    stage: Stage,
    /// The record that killed the last owner lies below this.
    suspects_end: Option<i64>,
    /// From the first loan after any suspects: when that was, and the latest deadline soon after.
    probation: Option<(Instant, Instant)>,
}

enum Stage {
    Trusting,
    Stepping { credit: usize },
    SinglingOut { left: u32, named: Option<Named> },
}

struct Named {
    suspect: Suspect,
    is_stored: bool,
}

impl Deaths {
    pub fn after(last: Owner) -> Self {
        let count = last.deaths + u32::from(last.is_running);
        let stage = match count {
            DEATHS_TO_SINGLE_OUT.. => Stage::SinglingOut {
                left: SUSPECTS,
                named: None,
            },
            DEATHS_TO_STEP => Stage::Stepping { credit: 0 },
            _ => Stage::Trusting,
        };
        Self {
            count,
            stage,
            suspects_end: None,
            probation: None,
        }
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    /// Whether lending waits for commits.
    pub fn is_wary(&self) -> bool {
        !matches!(self.stage, Stage::Trusting)
    }

    pub fn is_singling_out(&self) -> bool {
        matches!(self.stage, Stage::SinglingOut { .. })
    }

    /// How many records an ordinary batch may take.
    #[inline]
    pub fn allowance(&self) -> usize {
        match self.stage {
            Stage::Trusting => usize::MAX,
            Stage::Stepping { credit } => credit,
            Stage::SinglingOut { .. } => 0,
        }
    }

    pub fn owner(&self, is_draining: bool) -> Owner {
        Owner {
            is_running: !is_draining,
            deaths: self.count,
            suspect: self.named().filter(|_| !is_draining).map(|it| it.suspect),
        }
    }

    /// Asks for a commit that names this record. True once the broker holds one.
    pub fn name(&mut self, suspect: Suspect) -> bool {
        if let Stage::SinglingOut { named, .. } = &mut self.stage
            && named.as_ref().is_none_or(|it| it.suspect != suspect)
        {
            let is_stored = false;
            *named = Some(Named { suspect, is_stored });
        }
        self.named().is_some_and(|named| named.is_stored)
    }

    /// The record that was named has been answered, or will not be lent now. True if there was one.
    pub fn clear_name(&mut self, was_lent: bool) -> bool {
        let Stage::SinglingOut { left, named } = &mut self.stage else {
            return false;
        };
        let had_name = named.take().is_some();
        *left -= u32::from(was_lent);
        if *left == 0 {
            self.stage = Stage::Stepping { credit: 0 };
        }
        had_name
    }

    pub fn note_lent(&mut self, now: Instant, count: usize, deadline: Instant) {
        if let Stage::Stepping { credit } = &mut self.stage {
            *credit -= count;
        }
        if self.count > 0 && !self.is_singling_out() {
            let (began, end) = self.probation.get_or_insert((now, now + PROBATION));
            if now < *began + PROBATION {
                *end = deadline.max(*end);
            }
        }
    }

    pub fn note_log_end(&mut self, end: i64) {
        self.suspects_end.get_or_insert(end);
    }

    /// The broker holds a commit that named `suspect`. `uncovered` records had no answer in it.
    pub fn note_stored(&mut self, suspect: Option<Suspect>, uncovered: usize) {
        match &mut self.stage {
            Stage::Stepping { credit } => *credit = STEP_RECORDS.saturating_sub(uncovered),
            Stage::SinglingOut {
                named: Some(named), ..
            } => named.is_stored = Some(named.suspect) == suspect,
            _ => {}
        }
    }

    /// Forgets the deaths if this owner has got past their cause. It has tried all that it can below
    /// `passed`, and has read up to `reach`.
    pub fn review(&mut self, now: Instant, passed: i64, reach: i64, interval: Duration) {
        // At the usual pace it has by now lent more than the last owner can have since its commit.
        let catch_up = (4 * interval).max(Duration::from_secs(1));
        if !self.is_wary() && (self.probation).is_some_and(|(began, _)| now >= began + catch_up) {
            self.suspects_end = Some(self.suspects_end.map_or(reach, |end| end.min(reach)));
        }
        let is_past = self.suspects_end.is_some_and(|end| passed >= end);
        if is_past || self.probation.is_some_and(|(_, end)| now >= end) {
            *self = Self::after(Owner::default());
        }
    }

    fn named(&self) -> Option<&Named> {
        match &self.stage {
            Stage::SinglingOut { named, .. } => named.as_ref(),
            _ => None,
        }
    }
}
