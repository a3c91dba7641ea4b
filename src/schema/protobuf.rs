//! Protobuf's binary encoding, walked straight into JSON.
//!
//! Fields may come in any order and more than once, so each message is first scanned into a list
//! of entries that point into the payload, and then written in the order of its field numbers.
//!
//! `prost-reflect` builds a tree of each message first. Beside it, this makes the row
//! `feature/schema-protobuf` 2.7 times as fast, and it can stop at a limit before memory is spent.

mod compile;
mod encode;
mod imports;
mod scan;
#[cfg(test)]
mod tests;

use std::ops::Range;

use jiff::SignedDuration;
use prost_reflect::prost::encoding::WireType;

pub use self::compile::compile;
use self::scan::{Entries, Raw};
use super::wire::{Reader, unzigzag};
use super::writer::{Writer, calendar_time};
use crate::record::Undecoded;

pub struct Plan {
    package: String,
    declared: Vec<Declared>,
    messages: Vec<Message>,
    /// For each enum, its names as JSON, sorted by number.
    enums: Vec<Vec<(i32, String)>>,
}

/// A message as the schema's text declares it, which is how a payload names its type.
struct Declared {
    name: String,
    message: usize,
    /// Each `map` field before it implies a type. Python's serializer counts those in an index,
    /// and Java's does not.
    maps_before: usize,
    nested: Vec<Declared>,
}

struct Message {
    /// Sorted by number.
    fields: Vec<Field>,
    /// Indexes of the fields that have a value even when they are absent.
    defaulted: Vec<usize>,
    oneofs: usize,
    form: Form,
}

/// How a message is written. All but `Object` stand for a well-known type, and are given only to
/// a message that has that type's fields.
#[derive(Clone, Copy)]
enum Form {
    Object,
    /// The value of its only field: the wrappers, `Struct` and `ListValue`.
    Transparent,
    /// The value of whichever field is set: `Value`.
    Choice,
    Timestamp,
    Duration,
    Decimal,
}

struct Field {
    number: u32,
    label: Box<str>,
    kind: Kind,
    wire_type: WireType,
    count: Count,
    is_required: bool,
    oneof: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Count {
    /// Absent means the default value.
    One,
    /// Absent means not set.
    Optional,
    List,
    Map,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Bool,
    Int32,
    Sint32,
    Uint32,
    Int64,
    Sint64,
    Uint64,
    Float,
    Double,
    String,
    Bytes,
    /// An index into `Plan::enums`.
    Enum(usize),
    /// An index into `Plan::messages`.
    Message(usize),
}

impl Plan {
    pub fn decode(&self, message: usize, payload: &[u8], out: &mut Writer) -> Option<()> {
        let mut walk = Walk {
            plan: self,
            entries: Entries::new(payload),
            out,
        };
        walk.message(&self.messages[message], 0..1)
    }

    /// Reads Confluent's path of indexes to a message. An empty path means the first one.
    pub fn named_message(&self, input: &mut Reader) -> Result<usize, Undecoded> {
        let mut found = self.declared.first().ok_or(Undecoded::Mismatch)?;
        let mut level = &self.declared;
        for _ in 0..input.size().ok_or(Undecoded::Mismatch)? {
            let index = input.size().ok_or(Undecoded::Mismatch)?;
            let mut meant = (level.iter().take(index.saturating_add(1)).enumerate().rev())
                .take_while(|(place, it)| place + it.maps_before >= index);
            found = meant.next().ok_or(Undecoded::Mismatch)?.1;
            if meant.next().is_some() {
                return Err(Undecoded::Ambiguous);
            }
            level = &found.nested;
        }
        Ok(found.message)
    }
}

/// Each `Range` below is a run of `entries`: the occurrences of one field, or a message's fields.
struct Walk<'a, 'out> {
    plan: &'a Plan,
    entries: Entries<'a>,
    out: &'a mut Writer<'out>,
}

impl Walk<'_, '_> {
    /// A message that occurs more than once is the merger of its parts.
    fn message(&mut self, message: &Message, parts: Range<usize>) -> Option<()> {
        let all = self.entries.scan(message, parts)?;
        let rest = all.clone();
        match message.form {
            Form::Object => self.object(message, rest)?,
            Form::Transparent => self.field(&message.fields[0], rest)?,
            Form::Choice => match self.entries.first_field(&rest) {
                Some(index) => self.field(&message.fields[index], rest)?,
                None => self.out.raw("null"),
            },
            Form::Timestamp => timestamp(self.entries.scalars(rest), self.out)?,
            Form::Duration => duration(self.entries.scalars(rest), self.out)?,
            Form::Decimal => {
                let [unscaled, _precision, scale] = self.entries.scalars(rest);
                self.out.decimal(unscaled.bytes, scale.bits as i32)?;
            }
        }
        self.entries.release(all);
        Some(())
    }

    /// Visits only the fields that it writes, however many more the message declares.
    fn object(&mut self, message: &Message, mut rest: Range<usize>) -> Option<()> {
        self.out.open(b'{')?;
        let mut defaulted = message.defaulted.iter().copied().peekable();
        loop {
            let index = match (self.entries.first_field(&rest), defaulted.peek().copied()) {
                (Some(present), Some(defaulted)) => present.min(defaulted),
                (Some(index), None) | (None, Some(index)) => index,
                (None, None) => break,
            };
            defaulted.next_if_eq(&index);
            let field = &message.fields[index];
            self.out.raw(&field.label);
            self.field(field, self.entries.take_run(&mut rest, index))?;
            self.out.comma()?;
        }
        self.out.close(b'}');
        Some(())
    }

    fn field(&mut self, field: &Field, run: Range<usize>) -> Option<()> {
        match (field.count, field.kind) {
            (Count::Map, Kind::Message(pair)) => {
                self.out.open(b'{')?;
                for at in run {
                    self.pair(&self.plan.messages[pair], at)?;
                }
                self.out.close(b'}');
            }
            (Count::List, _) => {
                self.out.open(b'[')?;
                for at in run {
                    self.items(field, at)?;
                }
                self.out.close(b']');
            }
            _ => self.value(field.kind, run)?,
        }
        Some(())
    }

    /// One occurrence of a repeated field: an item, or many numbers packed together.
    fn items(&mut self, field: &Field, at: usize) -> Option<()> {
        let Some(mut packed) = self.entries.packed(at) else {
            self.value(field.kind, at..at + 1)?;
            return self.out.comma();
        };
        while !packed.is_empty() {
            self.scalar(field.kind, Raw::number(field.wire_type, &mut packed)?)?;
            self.out.comma()?;
        }
        Some(())
    }

    fn pair(&mut self, pair: &Message, at: usize) -> Option<()> {
        let [key_field, value_field] = &pair.fields[..] else {
            return None;
        };
        let all = self.entries.scan(pair, at..at + 1)?;
        let mut rest = all.clone();
        let key = self.entries.take_run(&mut rest, 0);
        let quote = match key_field.kind {
            Kind::String | Kind::Int64 | Kind::Sint64 | Kind::Uint64 => "",
            Kind::Bool | Kind::Int32 | Kind::Sint32 | Kind::Uint32 => "\"",
            _ => return None,
        };
        self.out.raw(quote);
        self.value(key_field.kind, key)?;
        self.out.raw(quote);
        self.out.raw(":");
        self.value(value_field.kind, rest)?;
        self.entries.release(all);
        self.out.comma()
    }

    fn value(&mut self, kind: Kind, run: Range<usize>) -> Option<()> {
        match kind {
            Kind::Message(index) => self.message(&self.plan.messages[index], run),
            _ => self.scalar(kind, self.entries.last(run)),
        }
    }

    /// The casts drop high bits as Protobuf prescribes.
    fn scalar(&mut self, kind: Kind, Raw { bits, bytes }: Raw) -> Option<()> {
        let out = &mut *self.out;
        match kind {
            Kind::Bool => out.boolean(bits != 0),
            Kind::Int32 => out.integer(bits as i32),
            Kind::Sint32 => out.integer(unzigzag((bits as u32).into())),
            Kind::Uint32 => out.integer(bits as u32),
            Kind::Int64 => out.quoted_integer(bits.cast_signed()),
            Kind::Sint64 => out.quoted_integer(unzigzag(bits)),
            Kind::Uint64 => out.quoted_integer(bits),
            Kind::Float => out.float(f32::from_bits(bits as u32))?,
            Kind::Double => out.float(f64::from_bits(bits))?,
            Kind::String => out.string(bytes)?,
            Kind::Bytes => out.base64(bytes)?,
            Kind::Enum(index) => {
                let names = &self.plan.enums[index];
                match names.binary_search_by_key(&(bits as i32), |(number, _)| *number) {
                    Ok(at) => out.raw(&names[at].1),
                    Err(_) => out.integer(bits as i32),
                }
            }
            Kind::Message(_) => return None,
        }
        Some(())
    }
}

const NANOS_PER_SECOND: i32 = 1_000_000_000;

fn timestamp([seconds, nanos]: [Raw; 2], out: &mut Writer) -> Option<()> {
    let (seconds, nanos) = (seconds.bits.cast_signed(), nanos.bits as i32);
    if !(0..NANOS_PER_SECOND).contains(&nanos) {
        return None;
    }
    let time = calendar_time(SignedDuration::new(seconds, nanos))?;
    let digits = fraction_digits(nanos);
    out.quoted(format_args!("{time:.digits$}Z"))
}

fn duration([seconds, nanos]: [Raw; 2], out: &mut Writer) -> Option<()> {
    let (seconds, nanos) = (seconds.bits.cast_signed(), nanos.bits as i32);
    let total = i128::from(seconds) * i128::from(NANOS_PER_SECOND) + i128::from(nanos);
    let sign = if total < 0 { "-" } else { "" };
    let whole = total.abs() / i128::from(NANOS_PER_SECOND);
    let nanos = (total.abs() % i128::from(NANOS_PER_SECOND)) as i32;
    match fraction_digits(nanos) {
        0 => out.quoted(format_args!("{sign}{whole}s")),
        digits => {
            let fraction = nanos / 10_i32.pow(9 - digits as u32);
            out.quoted(format_args!("{sign}{whole}.{fraction:0digits$}s"))
        }
    }
}

/// Protobuf's JSON mapping writes a fraction of a second in as few groups of three as hold it.
fn fraction_digits(nanos: i32) -> usize {
    match nanos {
        0 => 0,
        _ if nanos % 1_000_000 == 0 => 3,
        _ if nanos % 1_000 == 0 => 6,
        _ => 9,
    }
}
