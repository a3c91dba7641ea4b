//! Finds the fields of a message in its bytes.

use std::ops::Range;

use prost_reflect::prost::encoding::WireType;

use super::{Count, Message};
use crate::json::DEPTH_MAX;
use crate::schema::wire::Reader;

/// An entry is 16 times the size of the smallest field, so their number needs a limit of its own.
const ENTRIES_MAX: usize = 1 << 20;

/// A value as the wire has it: a number's bits, or bytes. The default is every type's default.
#[derive(Clone, Copy, Default)]
pub struct Raw<'a> {
    pub bits: u64,
    pub bytes: &'a [u8],
}

#[derive(Clone, Copy)]
struct Entry<'a> {
    /// An index into the message's fields.
    field: u32,
    packed: bool,
    raw: Raw<'a>,
}

/// A stack of the fields found in the messages that are being written, the innermost on top.
pub struct Entries<'a>(Vec<Entry<'a>>);

impl<'a> Entries<'a> {
    /// The outermost message is the entry at 0.
    pub fn new(bytes: &'a [u8]) -> Self {
        let mut entries = Vec::with_capacity(32);
        entries.push(Entry {
            field: 0,
            packed: false,
            raw: Raw { bits: 0, bytes },
        });
        Self(entries)
    }

    /// Pushes the fields found in `parts`, sorted by field and otherwise in the order they came.
    pub fn scan(&mut self, message: &Message, parts: Range<usize>) -> Option<Range<usize>> {
        let start = self.0.len();
        for part in parts {
            let mut input = Reader(self.0[part].raw.bytes);
            while !input.is_empty() {
                let (number, wire_type) = tag(&mut input)?;
                let raw = Raw::read(number, wire_type, &mut input, 0)?;
                let Some(index) = field_index(message, number) else {
                    continue;
                };
                let field = &message.fields[index];
                let packed = wire_type != field.wire_type;
                let may_be_packed = field.count == Count::List
                    && wire_type == WireType::LengthDelimited
                    && field.wire_type != WireType::StartGroup;
                if (packed && !may_be_packed) || self.0.len() > ENTRIES_MAX {
                    return None;
                }
                let field = index.try_into().ok()?;
                self.0.push(Entry { field, packed, raw });
            }
        }
        if message.oneofs > 0 && self.0.len() > start + 1 {
            self.drop_displaced(message, start);
        }
        self.0[start..].sort_by_key(|entry| entry.field);
        Some(start..self.0.len())
    }

    pub fn release(&mut self, scanned: Range<usize>) {
        self.0.truncate(scanned.start);
    }

    /// Splits the occurrences of this field, if any, off the front of `rest`.
    pub fn take_run(&self, rest: &mut Range<usize>, field: usize) -> Range<usize> {
        let start = rest.start;
        while self.first_field(rest) == Some(field) {
            rest.start += 1;
        }
        start..rest.start
    }

    pub fn first_field(&self, run: &Range<usize>) -> Option<usize> {
        Some(self.0[run.clone()].first()?.field as usize)
    }

    /// Of a field that is not repeated, the last occurrence counts.
    pub fn last(&self, run: Range<usize>) -> Raw<'a> {
        let last = self.0[run].last();
        last.map(|entry| entry.raw).unwrap_or_default()
    }

    /// The values of a message that has `N` plain fields.
    pub fn scalars<const N: usize>(&self, mut rest: Range<usize>) -> [Raw<'a>; N] {
        std::array::from_fn(|field| self.last(self.take_run(&mut rest, field)))
    }

    pub fn packed(&self, at: usize) -> Option<Reader<'a>> {
        self.0[at].packed.then_some(Reader(self.0[at].raw.bytes))
    }

    /// Setting one member of a oneof clears what came before it for the others.
    fn drop_displaced(&mut self, message: &Message, start: usize) {
        // Going backwards: each oneof's last member, and whether another has been met since.
        let mut winners = vec![None; message.oneofs];
        let mut kept = self.0.len();
        for at in (start..self.0.len()).rev() {
            let entry = self.0[at];
            if let Some(oneof) = message.fields[entry.field as usize].oneof {
                let (winner, displaced) = winners[oneof].get_or_insert((entry.field, false));
                *displaced |= *winner != entry.field;
                if *displaced {
                    continue;
                }
            }
            kept -= 1;
            self.0[kept] = entry;
        }
        self.0.drain(start..kept);
    }
}

impl<'a> Raw<'a> {
    pub fn number(wire_type: WireType, input: &mut Reader) -> Option<Self> {
        let bits = match wire_type {
            WireType::Varint => input.varint()?,
            WireType::ThirtyTwoBit => u32::from_le_bytes(input.array()?).into(),
            WireType::SixtyFourBit => u64::from_le_bytes(input.array()?),
            _ => return None,
        };
        Some(Self { bits, bytes: &[] })
    }

    fn read(number: u32, wire: WireType, input: &mut Reader<'a>, depth: usize) -> Option<Self> {
        let bytes = match wire {
            WireType::LengthDelimited => {
                let length = input.varint()?.try_into().ok()?;
                input.take(length)?
            }
            WireType::StartGroup if depth < DEPTH_MAX => group(number, input, depth + 1)?,
            _ => return Self::number(wire, input),
        };
        Some(Self { bits: 0, bytes })
    }
}

/// A proto2 group has an end tag in place of a length.
fn group<'a>(number: u32, input: &mut Reader<'a>, depth: usize) -> Option<&'a [u8]> {
    let from_start = input.0;
    loop {
        let content = &from_start[..from_start.len() - input.0.len()];
        match tag(input)? {
            (closed, WireType::EndGroup) => return (closed == number).then_some(content),
            (inner, wire_type) => Raw::read(inner, wire_type, input, depth)?,
        };
    }
}

fn tag(input: &mut Reader) -> Option<(u32, WireType)> {
    let tag = input.varint()?;
    let number = u32::try_from(tag).ok()? >> 3;
    (number > 0).then_some((number, WireType::try_from(tag & 7).ok()?))
}

fn field_index(message: &Message, number: u32) -> Option<usize> {
    let fields = &message.fields;
    // Most messages number their fields from 1 without gaps.
    let guess = number as usize - 1;
    match fields.get(guess) {
        Some(field) if field.number == number => Some(guess),
        _ => fields.binary_search_by_key(&number, |f| f.number).ok(),
    }
}
