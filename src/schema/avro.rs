//! Avro's binary encoding, walked straight into JSON.

mod compile;
mod encode;
#[cfg(test)]
mod tests;

use jiff::SignedDuration;

pub use self::compile::compile;
use super::wire::Reader;
use super::writer::{Writer, calendar_time};

pub struct Plan {
    root: Type,
    /// Records, enums and fixeds, which may be used many times and within themselves.
    named: Vec<Type>,
    /// The kinds of JSON value that each of them can be.
    named_kinds: Vec<u8>,
}

enum Type {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    String,
    Bytes(Length),
    Decimal(Length, Digits),
    BigDecimal,
    Uuid,
    Duration,
    Date,
    /// A clock, and the number of decimal digits below the second that it counts in.
    Time(Clock, u8),
    /// The symbols as JSON strings.
    Enum(Vec<String>),
    Array(Box<Type>),
    Map(Box<Type>),
    Record(Vec<Field>),
    /// A branch has a label if its value alone would not tell which branch it is.
    Union(Vec<(Option<Box<str>>, Type)>),
    /// An index into `Plan::named`.
    Named(usize),
}

struct Field {
    label: Box<str>,
    of: Type,
    default: Option<Box<serde_json::Value>>,
}

#[derive(Clone, Copy)]
struct Digits {
    precision: usize,
    scale: i32,
}

#[derive(Clone, Copy)]
enum Length {
    Prefixed,
    Fixed(usize),
}

#[derive(Clone, Copy)]
enum Clock {
    OfDay,
    Utc,
    Local,
}

impl Plan {
    pub fn decode(&self, payload: &[u8], out: &mut Writer) -> Option<()> {
        // Confluent's serializers write a schema of just `bytes` with no length in front.
        match self.root {
            Type::Bytes(Length::Prefixed) => return out.base64(payload),
            Type::Decimal(Length::Prefixed, digits) => return out.decimal(payload, digits.scale),
            _ => {}
        }
        let mut input = Reader(payload);
        self.value(&self.root, &mut input, out)?;
        // Avro has no tags, so bytes left over are the only sign of a wrong schema.
        input.is_empty().then_some(())
    }

    fn value(&self, of: &Type, input: &mut Reader, out: &mut Writer) -> Option<()> {
        match of {
            Type::Null => out.raw("null"),
            Type::Boolean => out.boolean(input.array::<1>()?[0].try_into().ok()?),
            Type::Int => out.integer(int(input)?),
            Type::Long => out.integer(input.signed()?),
            Type::Float => out.float(f32::from_le_bytes(input.array()?))?,
            Type::Double => out.float(f64::from_le_bytes(input.array()?))?,
            Type::String => out.string(bytes(Length::Prefixed, input)?)?,
            Type::Bytes(length) => out.base64(bytes(*length, input)?)?,
            Type::Decimal(length, digits) => out.decimal(bytes(*length, input)?, digits.scale)?,
            Type::BigDecimal => big_decimal(bytes(Length::Prefixed, input)?, out)?,
            Type::Uuid => uuid(input.array()?, out)?,
            Type::Duration => duration(input, out)?,
            Type::Date => date(int(input)?, out)?,
            Type::Time(clock, digits) => time(*clock, *digits, input.signed()?, out)?,
            Type::Enum(symbols) => out.raw(symbols.get(input.size()?)?),
            Type::Array(items) => {
                out.open(b'[')?;
                blocks(input, out, |input, out| self.value(items, input, out))?;
                out.close(b']');
            }
            Type::Map(values) => {
                out.open(b'{')?;
                blocks(input, out, |input, out| {
                    out.string(bytes(Length::Prefixed, input)?)?;
                    out.raw(":");
                    self.value(values, input, out)
                })?;
                out.close(b'}');
            }
            Type::Record(fields) => {
                out.open(b'{')?;
                for field in fields {
                    out.raw(&field.label);
                    self.value(&field.of, input, out)?;
                    out.comma()?;
                }
                out.close(b'}');
            }
            Type::Union(branches) => match branches.get(input.size()?)? {
                (None, branch) => self.value(branch, input, out)?,
                (Some(label), branch) => {
                    out.open(b'{')?;
                    out.raw(label);
                    self.value(branch, input, out)?;
                    out.close(b'}');
                }
            },
            Type::Named(index) => self.value(&self.named[*index], input, out)?,
        }
        Some(())
    }
}

/// The items of an array or map come in counted blocks, and an empty block ends them.
fn blocks(
    input: &mut Reader,
    out: &mut Writer,
    item: impl Fn(&mut Reader, &mut Writer) -> Option<()>,
) -> Option<()> {
    loop {
        let count = input.signed()?;
        if count == 0 {
            return Some(());
        }
        if count < 0 {
            let _block_length = input.size()?;
        }
        for _ in 0..count.unsigned_abs() {
            item(input, out)?;
            out.comma()?;
        }
    }
}

fn int(input: &mut Reader) -> Option<i32> {
    input.signed()?.try_into().ok()
}

fn bytes<'a>(length: Length, input: &mut Reader<'a>) -> Option<&'a [u8]> {
    let length = match length {
        Length::Prefixed => input.size()?,
        Length::Fixed(length) => length,
    };
    input.take(length)
}

fn big_decimal(content: &[u8], out: &mut Writer) -> Option<()> {
    let mut input = Reader(content);
    out.decimal(bytes(Length::Prefixed, &mut input)?, int(&mut input)?)?;
    input.is_empty().then_some(())
}

fn uuid(bytes: [u8; 16], out: &mut Writer) -> Option<()> {
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    let [a, b, c, d, e] = [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &hex[part]);
    out.quoted(format_args!("{a}-{b}-{c}-{d}-{e}"))
}

fn duration(input: &mut Reader, out: &mut Writer) -> Option<()> {
    out.open(b'{')?;
    for label in ["\"months\":", "\"days\":", "\"milliseconds\":"] {
        out.raw(label);
        out.integer(u32::from_le_bytes(input.array()?));
        out.comma()?;
    }
    out.close(b'}');
    Some(())
}

fn date(days: i32, out: &mut Writer) -> Option<()> {
    match calendar_time(SignedDuration::from_hours(i64::from(days) * 24)) {
        Some(midnight) => out.quoted(format_args!("{}", midnight.date()))?,
        None => out.integer(days),
    }
    Some(())
}

fn time(clock: Clock, digits: u8, ticks: i64, out: &mut Writer) -> Option<()> {
    let elapsed = match digits {
        3 => SignedDuration::from_millis(ticks),
        6 => SignedDuration::from_micros(ticks),
        _ => SignedDuration::from_nanos(ticks),
    };
    let digits = usize::from(digits);
    match (clock, calendar_time(elapsed)) {
        (Clock::Utc, Some(time)) => out.quoted(format_args!("{time:.digits$}Z"))?,
        (Clock::Local, Some(time)) => out.quoted(format_args!("{time:.digits$}"))?,
        (Clock::OfDay, Some(time)) if ticks >= 0 && elapsed.as_hours() < 24 => {
            out.quoted(format_args!("{:.digits$}", time.time()))?;
        }
        // Such as the largest long, which producers use for "never".
        _ => out.integer(ticks),
    }
    Some(())
}
