//! Writes JSON straight into a reply, within limits of depth and size.

use std::fmt::Arguments;
use std::io::Write;

use jiff::SignedDuration;
use jiff::civil::{DateTime, datetime};
use num_bigint::BigInt;
use serde::Serialize;

use crate::json::{self, DEPTH_MAX};

/// Field names and defaults take no room in a payload, so JSON may be far larger. But a few bytes
/// can also claim a billion nulls. Every step of decoding writes something, so these three bound
/// its work as well.
const SIZE_ALLOWANCE: usize = 16 << 10;
const GROWTH_MAX: usize = 256;
const SIZE_MAX: usize = 32 << 20;
/// Printing takes time quadratic in a decimal's length. This is over 2,400 digits.
const DECIMAL_BYTES_MAX: usize = 1024;
/// A larger scale is written as an exponent rather than as a run of zeros.
const PLAIN_SCALE_MAX: usize = 1000;

pub const EPOCH: DateTime = datetime(1970, 1, 1, 0, 0, 0, 0);

pub struct Writer<'a> {
    out: &'a mut Vec<u8>,
    /// The length that `out` may reach.
    end: usize,
    depth: usize,
}

impl<'a> Writer<'a> {
    pub fn new(out: &'a mut Vec<u8>, payload_length: usize) -> Self {
        let size = payload_length.saturating_mul(GROWTH_MAX);
        let end = out.len() + size.saturating_add(SIZE_ALLOWANCE).min(SIZE_MAX);
        Self { out, end, depth: 0 }
    }

    #[inline]
    pub fn check_size(&self) -> Option<()> {
        (self.out.len() <= self.end).then_some(())
    }

    /// Starts an object or array. Each member is to be followed by a [`Self::comma`].
    #[inline]
    pub fn open(&mut self, bracket: u8) -> Option<()> {
        self.out.push(bracket);
        self.depth += 1;
        (self.depth <= DEPTH_MAX).then_some(())
    }

    #[inline]
    pub fn comma(&mut self) -> Option<()> {
        self.out.push(b',');
        self.check_size()
    }

    #[inline]
    pub fn close(&mut self, bracket: u8) {
        self.depth -= 1;
        match self.out.last_mut() {
            Some(last @ b',') => *last = bracket,
            _ => self.out.push(bracket),
        }
    }

    #[inline]
    pub fn raw(&mut self, json: &str) {
        self.out.extend_from_slice(json.as_bytes());
    }

    #[inline]
    pub fn boolean(&mut self, value: bool) {
        self.raw(if value { "true" } else { "false" });
    }

    #[inline]
    pub fn integer(&mut self, value: impl itoa::Integer) {
        self.raw(itoa::Buffer::new().format(value));
    }

    pub fn quoted_integer(&mut self, value: impl itoa::Integer) {
        self.out.push(b'"');
        self.integer(value);
        self.out.push(b'"');
    }

    /// The shortest digits that read back as the same number of this width.
    pub fn float(&mut self, value: impl Into<f64> + Serialize + Copy) -> Option<()> {
        match value.into() {
            f64::INFINITY => self.raw("\"Infinity\""),
            f64::NEG_INFINITY => self.raw("\"-Infinity\""),
            wide if wide.is_nan() => self.raw("\"NaN\""),
            _ => serde_json::to_writer(&mut *self.out, &value).ok()?,
        }
        Some(())
    }

    #[inline]
    pub fn string(&mut self, utf8: &[u8]) -> Option<()> {
        self.check_room(utf8.len())?;
        json::put_text(self.out, utf8)
    }

    pub fn base64(&mut self, bytes: &[u8]) -> Option<()> {
        self.check_room(bytes.len())?;
        json::put_base64(self.out, bytes);
        Some(())
    }

    /// A string whose text needs no escaping.
    pub fn quoted(&mut self, text: Arguments<'_>) -> Option<()> {
        write!(self.out, "\"{text}\"").ok()
    }

    /// `unscaled`, a big-endian two's complement integer, divided by ten to the power of `scale`.
    pub fn decimal(&mut self, unscaled: &[u8], scale: i32) -> Option<()> {
        if let Some(padding) = size_of::<i128>().checked_sub(unscaled.len()) {
            let is_negative = unscaled.first().is_some_and(|byte| *byte >= 0x80);
            let mut bytes = [if is_negative { 0xff } else { 0 }; size_of::<i128>()];
            bytes[padding..].copy_from_slice(unscaled);
            self.scaled(
                itoa::Buffer::new().format(i128::from_be_bytes(bytes)),
                scale,
            )
        } else if unscaled.len() <= DECIMAL_BYTES_MAX {
            self.scaled(&BigInt::from_signed_bytes_be(unscaled).to_string(), scale)
        } else {
            None
        }
    }

    fn scaled(&mut self, integer: &str, scale: i32) -> Option<()> {
        let Ok(scale @ ..=PLAIN_SCALE_MAX) = usize::try_from(scale) else {
            return self.quoted(format_args!("{integer}E{:+}", -i64::from(scale)));
        };
        let (sign, digits) = integer.split_at(integer.starts_with('-').into());
        self.out.push(b'"');
        self.raw(sign);
        let leading_zeros = (scale + 1).saturating_sub(digits.len());
        self.out.extend(std::iter::repeat_n(b'0', leading_zeros));
        self.raw(digits);
        if scale > 0 {
            self.out.insert(self.out.len() - scale, b'.');
        }
        self.out.push(b'"');
        Some(())
    }

    /// Copies a payload that is JSON already.
    pub fn embed(&mut self, payload: &[u8]) -> Option<()> {
        self.check_room(payload.len())?;
        json::put_embedded(self.out, payload)
    }

    #[inline]
    fn check_room(&self, length: usize) -> Option<()> {
        (self.out.len() + length <= self.end).then_some(())
    }
}

/// The calendar time this long after 1970 began, if RFC 3339 has a way to write its year.
pub fn calendar_time(since_epoch: SignedDuration) -> Option<DateTime> {
    let time = EPOCH.checked_add(since_epoch).ok()?;
    (time.year() >= 1).then_some(time)
}

/// A member's name, ready to be followed by its value.
pub fn label(name: &str) -> Box<str> {
    (json_escape_simd::escape(name) + ":").into()
}

/// The name in a label or a symbol. Neither format allows one that needs an escape.
pub fn name_in(label: &str) -> &str {
    label.trim_end_matches(':').trim_matches('"')
}
