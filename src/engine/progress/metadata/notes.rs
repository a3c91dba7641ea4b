//! The heads' failures, due times and counts of followers, as far as there is room for them.

use std::cmp::Reverse;

use super::bits::{BYTE_GROUPS, Reader, WIDTH_BITS, Writer};
use super::bits::{bits_for_number, bits_for_set, width_of};
use crate::engine::progress::{Head, Note};

/// A count of 0.
pub const EMPTY_BITS: u64 = BYTE_GROUPS as u64;
/// Due times are rounded up to one of 2^n steps between the earliest and the latest.
const FINE_DUE_BITS: u32 = 24;
const COARSE_DUE_BITS: u32 = 8;

#[derive(Default)]
pub struct Notes {
    /// The places among the heads of those whose note is written.
    places: Vec<usize>,
    columns: Columns,
}

#[derive(Clone, Copy, Default)]
struct Columns {
    failure_bits: u32,
    follower_bits: u32,
    due_bits: u32,
    earliest_ms: u64,
    step_ms: u64,
}

impl Notes {
    /// The records that have failed most go first, since forgetting would retry them for longest.
    pub fn choose(heads: &[Head], room: u64) -> Self {
        let noted = (0..heads.len()).filter(|&place| heads[place].note != Note::default());
        let mut places = Vec::from_iter(noted);
        let mut columns = Columns::for_heads(heads, FINE_DUE_BITS);
        if columns.bits(places.len(), heads.len()) > room {
            columns = Columns::for_heads(heads, COARSE_DUE_BITS);
            places.sort_by_key(|&place| {
                let note = heads[place].note;
                Reverse((note.is_troubled(), note.failures, note.followers))
            });
            let counts = 1..=places.len();
            let fitting = counts.take_while(|&count| columns.bits(count, heads.len()) <= room);
            places.truncate(fitting.count());
            places.sort_unstable();
        }
        Self { places, columns }
    }

    /// Beyond [`EMPTY_BITS`].
    pub fn bits(&self, heads: usize) -> u64 {
        self.columns.bits(self.places.len(), heads)
    }

    pub fn has_every_trouble(&self, heads: &[Head]) -> bool {
        let written = self.places.iter().map(|&place| &heads[place]);
        let is_troubled = |head: &&Head| head.note.is_troubled();
        written.filter(is_troubled).count() == heads.iter().filter(is_troubled).count()
    }

    pub fn write(&self, out: &mut Writer, heads: &[Head]) {
        out.set(self.places.iter().map(|&it| it as u64), heads.len() as u64);
        if self.places.is_empty() {
            return;
        }
        let columns = self.columns;
        for width in [
            columns.failure_bits,
            columns.follower_bits,
            columns.due_bits,
        ] {
            out.bits(WIDTH_BITS, width.into());
        }
        out.number(columns.earliest_ms);
        out.number(columns.step_ms);
        for note in self.places.iter().map(|&place| heads[place].note) {
            out.bits(columns.failure_bits, note.failures.into());
            out.bits(columns.follower_bits, note.followers);
            out.bits(columns.due_bits, columns.step_of(note.due_ms));
        }
    }
}

pub fn read(input: &mut Reader, heads: &mut [Head]) -> Option<()> {
    let places = input.set(heads.len() as u64)?;
    if places.is_empty() {
        return Some(());
    }
    let (failure_bits, follower_bits, due_bits) = (input.width()?, input.width()?, input.width()?);
    let (earliest_ms, step_ms) = (input.number()?, input.number()?);
    for place in places {
        heads[place as usize].note = Note {
            failures: input.bits(failure_bits)?.try_into().ok()?,
            followers: u32::try_from(input.bits(follower_bits)?).ok()?.into(),
            due_ms: match input.bits(due_bits)?.checked_sub(1) {
                Some(steps) => earliest_ms.checked_add(steps.checked_mul(step_ms)?)?,
                None => 0,
            },
        };
    }
    Some(())
}

impl Columns {
    fn for_heads(heads: &[Head], due_bits_max: u32) -> Self {
        let notes = || heads.iter().map(|head| head.note);
        let dues = || notes().map(|note| note.due_ms).filter(|&due| due > 0);
        let (earliest_ms, latest_ms) = (dues().min().unwrap_or(0), dues().max().unwrap_or(0));
        let steps = (1 << due_bits_max) - 2;
        let mut columns = Self {
            failure_bits: width_of(notes().map(|it| it.failures).max().unwrap_or(0).into()),
            follower_bits: width_of(notes().map(|it| it.followers).max().unwrap_or(0)),
            due_bits: 0,
            earliest_ms,
            step_ms: (latest_ms - earliest_ms).div_ceil(steps).max(1),
        };
        columns.due_bits = width_of(columns.step_of(latest_ms));
        columns
    }

    /// 0 stands for no delay.
    fn step_of(self, due_ms: u64) -> u64 {
        match due_ms {
            0 => 0,
            _ => 1 + (due_ms - self.earliest_ms).div_ceil(self.step_ms),
        }
    }

    fn bits(self, count: usize, heads: usize) -> u64 {
        let count = count as u64;
        let numbers = [count, self.earliest_ms, self.step_ms];
        let numbers: u64 = (numbers.iter().map(|&n| bits_for_number(n, BYTE_GROUPS))).sum();
        let each = u64::from(self.failure_bits + self.follower_bits + self.due_bits);
        count.min(1) * (numbers - EMPTY_BITS + 4 * u64::from(WIDTH_BITS))
            + bits_for_set(count, heads as u64)
            + count * each
    }
}
