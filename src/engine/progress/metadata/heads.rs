//! Progress as bits, and what is left out of it when room is short.

use std::ops::Range;

use super::bits::{BYTE_GROUPS, Reader, WIDTH_BITS, Writer, bits_for_number, bits_for_set};
use super::notes::{self, Notes};
use crate::engine::ids::KeyHash;
use crate::engine::progress::{Head, HeadKind, Progress};

const KINDS: [HeadKind; 4] = [
    HeadKind::Single,
    HeadKind::InOrder,
    HeadKind::From,
    HeadKind::After,
];
/// Suits the ranges of a skewed topic, most of which are a few offsets long.
const SMALL_GROUPS: u32 = 4;
/// So much of a run's hash goes before any note. It is used only if the head is compacted away,
/// and then one key in 65,536 would be taken for the run's and come again.
const USUAL_HASH_BITS: u32 = 16;

/// How much of the progress was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kept {
    Everything,
    /// All that has settled, without some failures, due times or bits of hashes.
    Records,
    /// Only what has settled below this offset.
    Below(i64),
}

/// Adds to `out` up to a length of `room` bits, unless even no progress would pass that.
pub fn write(out: &mut Writer, whole: &Progress, room: u64) -> Kept {
    let room = room.saturating_sub(out.len());
    let cut = (essential_bits(whole) > room).then(|| cut_to_fit(whole, room));
    let progress = cut.as_ref().unwrap_or(whole);
    let spare = room.saturating_sub(essential_bits(progress));
    let (hash_bits, notes) = share_out(progress, spare);

    let (heads, first) = (&progress.heads, progress.offset - 1);
    out.number((progress.frontier - progress.offset) as u64);
    let places = heads.iter().map(|head| head.offset.abs_diff(first));
    out.set(places, progress.span());
    if !heads.is_empty() {
        let only_kind = only_kind(heads);
        out.flag(only_kind.is_some());
        match only_kind {
            Some(kind) => out.bits(2, kind as u64),
            None => heads.iter().for_each(|head| out.bits(2, head.kind as u64)),
        }
        out.bits(WIDTH_BITS, hash_bits.into());
        for head in heads.iter().filter(|head| has_hash(head.kind, hash_bits)) {
            out.bits(hash_bits, head.key >> (KeyHash::BITS - hash_bits));
        }
        notes.write(out, heads);
    }
    out.number(progress.settled.len() as u64);
    if !progress.settled.is_empty() {
        let lengths = || lengths(progress.frontier, &progress.settled);
        let (_, group) = best_groups(lengths);
        out.flag(group == SMALL_GROUPS);
        lengths().for_each(|length| out.number_in(group, length));
    }

    let are_hashes_short = hash_bits < progress.hash_bits.min(2 * USUAL_HASH_BITS)
        && heads.iter().any(|head| head.kind.is_run());
    match cut {
        Some(cut) => Kept::Below(cut.end()),
        None if are_hashes_short || !notes.has_every_trouble(heads) => Kept::Records,
        None => Kept::Everything,
    }
}

pub fn read(input: &mut Reader, offset: i64) -> Option<Progress> {
    let mut progress = Progress::at(offset);
    progress.frontier = offset.checked_add_unsigned(input.number()?)?;
    let places = input.set(progress.span())?;
    if !places.is_empty() {
        let read_kind = |input: &mut Reader| Some(KINDS[input.bits(2)? as usize]);
        let only_kind = match input.flag()? {
            true => Some(read_kind(input)?),
            false => None,
        };
        for place in places {
            let kind = only_kind.or_else(|| read_kind(input))?;
            let head = Head::new((offset - 1).checked_add_unsigned(place)?, kind);
            let is_within = (offset..progress.frontier).contains(&head.start());
            progress.heads.push(is_within.then_some(head)?);
        }
        let hash_bits = input.width().filter(|&bits| bits <= KeyHash::BITS)?;
        for head in (progress.heads.iter_mut()).filter(|head| has_hash(head.kind, hash_bits)) {
            head.key = input.bits(hash_bits)? << (KeyHash::BITS - hash_bits);
        }
        progress.hash_bits = hash_bits;
        notes::read(input, &mut progress.heads)?;
    }
    let count = input.number()?;
    let is_small = count > 0 && input.flag()?;
    let group = if is_small { SMALL_GROUPS } else { BYTE_GROUPS };
    for _ in 0..count {
        let start = (progress.end()).checked_add_unsigned(input.number_in(group)?)?;
        let end = start.checked_add_unsigned(input.number_in(group)?)?;
        progress.settled.push((start < end).then_some(start..end)?);
    }
    Some(progress)
}

/// What these ranges take, beyond their count.
pub fn bits_for_ranges(frontier: i64, ranges: &[Range<i64>]) -> u64 {
    best_groups(|| lengths(frontier, ranges)).0 + u64::from(!ranges.is_empty())
}

fn lengths(frontier: i64, ranges: &[Range<i64>]) -> impl Iterator<Item = u64> {
    let ends = [frontier].into_iter().chain(ranges.iter().map(|it| it.end));
    let pairs = ends.zip(ranges);
    pairs.flat_map(|(end, it)| [it.start - end, it.end - it.start].map(|n| n.max(0) as u64))
}

fn best_groups<I: Iterator<Item = u64>>(lengths: impl Fn() -> I) -> (u64, u32) {
    let with = |group| (lengths().map(|n| bits_for_number(n, group)).sum(), group);
    with(SMALL_GROUPS).min(with(BYTE_GROUPS))
}

fn only_kind(heads: &[Head]) -> Option<HeadKind> {
    let kind = heads.first()?.kind;
    heads.iter().all(|head| head.kind == kind).then_some(kind)
}

/// Whole hashes let the next owner rebuild the lanes without reading a record.
fn has_hash(kind: HeadKind, hash_bits: u32) -> bool {
    kind.is_run() || (kind == HeadKind::InOrder && hash_bits == KeyHash::BITS)
}

/// With no hashes and no notes.
fn essential_bits(progress: &Progress) -> u64 {
    let (count, span) = (progress.heads.len() as u64, progress.span());
    let numbers = [span - 1, count, progress.settled.len() as u64];
    let kinds = only_kind(&progress.heads).map_or(2 * count, |_| 2);
    let fields = 2 * u64::from(WIDTH_BITS) + 1 + kinds + notes::EMPTY_BITS;
    (numbers.iter().map(|&n| bits_for_number(n, BYTE_GROUPS))).sum::<u64>()
        + count.min(1) * (fields + bits_for_set(count, span))
        + bits_for_ranges(progress.frontier, &progress.settled)
}

/// Forgets the highest of what has settled.
fn cut_to_fit(whole: &Progress, room: u64) -> Progress {
    let starts = whole.heads.iter().map(Head::start);
    let ends = whole.settled.iter().map(|range| range.end);
    let cuts = Vec::from_iter(starts.chain([whole.frontier]).chain(ends));
    let cut_at = |end: i64| {
        let mut progress = whole.clone();
        progress.cut(end);
        progress
    };
    let fitting = cuts.partition_point(|&end| essential_bits(&cut_at(end)) <= room);
    cut_at(cuts[..fitting].last().map_or(whole.offset, |&end| end))
}

/// How many bits of each hash, and which notes, fit in `spare` bits.
fn share_out(progress: &Progress, spare: u64) -> (u32, Notes) {
    let heads = &progress.heads;
    let hashed = |bits| heads.iter().filter(|it| has_hash(it.kind, bits)).count() as u64;
    if progress.hash_bits == KeyHash::BITS
        && let Some(left) = spare.checked_sub(hashed(KeyHash::BITS) * u64::from(KeyHash::BITS))
    {
        let notes = Notes::choose(heads, left);
        if notes.has_every_trouble(heads) {
            return (KeyHash::BITS, notes);
        }
    }
    let (runs, known) = (hashed(0), progress.hash_bits.min(KeyHash::BITS - 1));
    let widest_in = |bits: u64| bits.checked_div(runs).unwrap_or(0).min(known.into());
    let usual = widest_in(spare).min(USUAL_HASH_BITS.into());
    let notes = Notes::choose(heads, spare - runs * usual);
    (widest_in(spare - notes.bits(heads.len())) as u32, notes)
}
