//! JSON values, appended straight to a reply. One that returns `None` has appended nothing.

mod text;

use std::sync::LazyLock;

use base64::Engine as _;
use base64::engine::Simd;
use base64::engine::general_purpose::PAD;
use serde::de::IgnoredAny;

pub use self::text::put_text;

/// Levels of JSON in one field. More would break some apps' parsers, and the whole batch with them.
pub const DEPTH_MAX: usize = 100;

pub static BASE64: LazyLock<Simd> = LazyLock::new(|| Simd::standard(PAD));

#[inline]
pub fn put_number(out: &mut Vec<u8>, before: &[u8], number: impl itoa::Integer) {
    out.extend_from_slice(before);
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

pub fn put_base64(out: &mut Vec<u8>, bytes: &[u8]) {
    out.push(b'"');
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    BASE64
        .encode_slice(bytes, &mut out[start..])
        .expect("sized above");
    out.push(b'"');
}

/// Copies bytes that are JSON already, if any parser would take them.
pub fn put_embedded(out: &mut Vec<u8>, bytes: &[u8]) -> Option<()> {
    serde_json::from_str::<IgnoredAny>(simdutf8::basic::from_utf8(bytes).ok()?).ok()?;
    (nests_within_limit(bytes) && has_whole_characters(bytes)).then(|| out.extend_from_slice(bytes))
}

fn nests_within_limit(valid_json: &[u8]) -> bool {
    // Counting is vectorised, and settles nearly every payload.
    let count = |bracket| memchr::memchr_iter(bracket, valid_json).count();
    if valid_json.len() <= 2 * DEPTH_MAX || count(b'[') + count(b'{') <= DEPTH_MAX {
        return true;
    }
    let (mut depth, mut in_string) = (0, false);
    let mut bytes = valid_json.iter();
    while depth <= DEPTH_MAX
        && let Some(byte) = bytes.next()
    {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth -= 1,
            _ => {}
        }
    }
    depth <= DEPTH_MAX
}

/// Whether every escaped surrogate has its other half. Strict parsers refuse one that does not.
fn has_whole_characters(mut valid_json: &[u8]) -> bool {
    let mut needs_low_half = false;
    while let Some(at) = memchr::memchr(b'\\', valid_json) {
        let half = match valid_json[at + 1..] {
            [
                b'u',
                b'd' | b'D',
                b'8' | b'9' | b'a' | b'b' | b'A' | b'B',
                ..,
            ] => Some(Half::High),
            [b'u', b'd' | b'D', b'c'..=b'f' | b'C'..=b'F', ..] => Some(Half::Low),
            _ => None,
        };
        if needs_low_half != (half == Some(Half::Low)) || (needs_low_half && at != 0) {
            return false;
        }
        needs_low_half = half == Some(Half::High);
        valid_json = &valid_json[at + if half.is_some() { 6 } else { 2 }..];
    }
    !needs_low_half
}

#[derive(PartialEq)]
enum Half {
    High,
    Low,
}
