//! The values in an app's JSON, read as the manual says that decoding writes them.

use std::fmt;

use base64::Engine as _;
use jiff::SignedDuration;
use jiff::fmt::temporal::Pieces;
use num_bigint::BigInt;
use serde_json::{Map, Value};

use super::writer::EPOCH;
use crate::json::BASE64;

/// Parsing takes time quadratic in a decimal's length.
const DECIMAL_DIGITS_MAX: usize = 2_500;
const NAME_BYTES_SHOWN: usize = 64;

/// Where a value does not fit its schema, and why. It quotes no value.
#[derive(Debug)]
pub struct Misfit {
    path: String,
    cause: String,
}

pub type Fit<T = ()> = Result<T, Misfit>;

pub fn misfit<T>(cause: impl Into<String>) -> Fit<T> {
    let (path, cause) = (String::new(), cause.into());
    Err(Misfit { path, cause })
}

/// `Some` as it is, and `None` as a value that is not `what` it must be.
pub fn expect<T>(value: Option<T>, what: &str) -> Fit<T> {
    value.map_or_else(|| misfit(format!("must be {what}")), Ok)
}

impl Misfit {
    pub fn in_member(mut self, name: &str) -> Self {
        let name = &name[..name.floor_char_boundary(NAME_BYTES_SHOWN)];
        self.path = format!(".{}{}", name.escape_debug(), self.path);
        self
    }

    pub fn in_item(mut self, index: usize) -> Self {
        self.path = format!("[{index}]{}", self.path);
        self
    }
}

/// It follows the name of the key or value.
impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.path, self.cause)
    }
}

pub fn object(value: &Value) -> Fit<&Map<String, Value>> {
    expect(value.as_object(), "an object")
}

/// A member that is misspelt would be lost without a word.
pub fn refuse_unknown(object: &Map<String, Value>, is_known: impl Fn(&str) -> bool) -> Fit {
    match object.keys().find(|name| !is_known(name)) {
        Some(name) => misfit("is not a field of the schema").map_err(|it| it.in_member(name)),
        None => Ok(()),
    }
}

pub fn each_item(value: &Value, mut put: impl FnMut(&Value) -> Fit) -> Fit {
    let mut items = expect(value.as_array(), "a list")?.iter().enumerate();
    items.try_for_each(|(index, item)| put(item).map_err(|it| it.in_item(index)))
}

/// Some languages write 3 as 3.0, and some need a string for one past 2^53.
pub fn integer<T: TryFrom<i128>>(value: &Value) -> Fit<T> {
    let is_exact = |it: &f64| it.fract() == 0.0 && it.abs() < 2f64.powi(53);
    let number = match value {
        Value::Number(number) => {
            (number.as_i128()).or_else(|| Some(number.as_f64().filter(is_exact)? as i128))
        }
        Value::String(text) => text.parse().ok(),
        _ => None,
    };
    let number = expect(number, "a whole number")?;
    number.try_into().or_else(|_| misfit("is out of range"))
}

pub fn double(value: &Value) -> Fit<f64> {
    match value.as_str() {
        Some("NaN") => Ok(f64::NAN),
        Some("Infinity") => Ok(f64::INFINITY),
        Some("-Infinity") => Ok(f64::NEG_INFINITY),
        _ => expect(value.as_f64(), "a number"),
    }
}

pub fn float(value: &Value) -> Fit<f32> {
    let wide = double(value)?;
    // Halfway between two floats, only the digits tell which is nearer.
    let narrow = match wide.to_bits().trailing_zeros() {
        28 => wide.to_string().parse().unwrap_or(wide as f32),
        _ => wide as f32,
    };
    match narrow.is_finite() == wide.is_finite() {
        true => Ok(narrow),
        false => misfit("is out of range"),
    }
}

pub fn bytes(value: &Value) -> Fit<Vec<u8>> {
    expect(
        value.as_str().and_then(|text| BASE64.decode(text).ok()),
        "a string of base64",
    )
}

/// Its digits as an integer, and its scale. A fraction must be a string, since a parser rounds a number.
pub fn decimal(value: &Value) -> Fit<(BigInt, i32)> {
    let parse = |text: &str| {
        let (digits, exponent) = text.split_once(['E', 'e']).unwrap_or((text, "0"));
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let is_plain = text.len() <= DECIMAL_DIGITS_MAX
            && !text.contains('_')
            && fraction.bytes().all(|it| it.is_ascii_digit());
        let scale = (fraction.len() as i32).checked_sub(exponent.parse().ok()?)?;
        Some((
            is_plain.then(|| [whole, fraction].concat().parse().ok())??,
            scale,
        ))
    };
    let number = match value {
        Value::Number(number) => number.as_i128().map(|whole| (whole.into(), 0)),
        _ => value.as_str().and_then(parse),
    };
    expect(number, "a decimal in a string, such as \"12.30\"")
}

/// The digits of a decimal at exactly this scale.
pub fn decimal_at(value: &Value, scale: i32) -> Fit<BigInt> {
    let (digits, given) = decimal(value)?;
    if scale.abs_diff(given) as usize > DECIMAL_DIGITS_MAX {
        return misfit("is out of range");
    }
    let factor = BigInt::from(10).pow(scale.abs_diff(given));
    match given <= scale {
        true => Ok(digits * factor),
        false if &digits % &factor == BigInt::ZERO => Ok(digits / factor),
        false => misfit(format!("has more than {scale} decimal places")),
    }
}

/// How long after 1970 began a time is. It has an offset from UTC if `is_zoned`, and else none.
pub fn time(value: &Value, is_zoned: bool) -> Fit<SignedDuration> {
    let since = |text: &str| {
        let pieces = Pieces::parse(text).ok()?;
        let offset = pieces.to_numeric_offset();
        let local = pieces
            .date()
            .to_datetime(pieces.time()?)
            .duration_since(EPOCH);
        let ahead = SignedDuration::from_secs(offset.map_or(0, |it| it.seconds().into()));
        (offset.is_some() == is_zoned).then(|| local - ahead)
    };
    let what = match is_zoned {
        true => "a time such as \"2027-01-02T10:00:00Z\"",
        false => "a time with no offset, such as \"2027-01-02T10:00:00\"",
    };
    expect(value.as_str().and_then(since), what)
}
