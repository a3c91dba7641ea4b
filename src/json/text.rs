//! Text as a JSON string, fast when the text is itself JSON.
//!
//! One byte in seven of such a value is a quote, and general escapers start over at each. This
//! inserts the backslashes of eight bytes with one shuffle, however many there are. That makes the
//! row `headline/1k-batch-1000` 1.3 times as fast as `json-escape-simd` alone does.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x16};

const BLOCK: usize = 16;
const HALF: usize = BLOCK / 2;

/// For each set of bytes to escape among eight: the shuffle that puts a backslash before each.
/// Index 8 is a backslash.
static SHUFFLES: [[u8; BLOCK]; 256] = {
    let mut shuffles = [[HALF as u8; BLOCK]; 256];
    let mut set = 0;
    while set < shuffles.len() {
        let (mut from, mut to) = (0, 0);
        while from < HALF {
            to += set >> from & 1;
            shuffles[set][to] = from as u8;
            (from, to) = (from + 1, to + 1);
        }
        set += 1;
    }
    shuffles
};

/// Appends `bytes` as a JSON string. `None`, with nothing appended, if they are not UTF-8.
#[inline]
pub fn put_text(out: &mut Vec<u8>, bytes: &[u8]) -> Option<()> {
    if bytes.len() < BLOCK || put_without_controls(out, bytes).is_none() {
        json_escape_simd::escape_into(simdutf8::basic::from_utf8(bytes).ok()?, out);
    }
    Some(())
}

/// Declines text with control characters, whose escapes are longer.
fn put_without_controls(out: &mut Vec<u8>, bytes: &[u8]) -> Option<()> {
    let start = out.len();
    out.resize(start + 2 * (bytes.len() + BLOCK) + 2, b'"');
    let room = &mut out[start + 1..];
    let (length, least, greatest) = dispatch!(Level::new(), simd => escape(simd, bytes, room));
    let fits = least >= b' ' && (greatest.is_ascii() || simdutf8::basic::from_utf8(bytes).is_ok());
    out.truncate(if fits { start + 1 + length } else { start });
    fits.then(|| out.push(b'"'))
}

/// Escapes quotes and backslashes. Returns the length written, and the least and greatest byte.
#[inline(always)]
fn escape<S: Simd>(simd: S, bytes: &[u8], room: &mut [u8]) -> (usize, u8, u8) {
    let (blocks, tail) = bytes.as_chunks::<BLOCK>();
    let mut last = [b' '; BLOCK];
    last[..tail.len()].copy_from_slice(tail);

    let (quotes, backslashes) = (u8x16::splat(simd, b'"'), u8x16::splat(simd, b'\\'));
    let (mut least, mut greatest) = (quotes, quotes);
    let mut length = 0;
    for index in 0..=blocks.len() {
        let block = u8x16::from_slice(simd, blocks.get(index).unwrap_or(&last));
        (least, greatest) = (least.min(block), greatest.max(block));
        let escaped = (block.simd_eq(quotes) | block.simd_eq(backslashes)).to_bitmask();
        // Otherwise LLVM splits an AVX-512 mask through a vector, at four times the cost.
        let escaped = std::hint::black_box(escaped);
        let low = backslashes.slide::<HALF>(block).slide::<HALF>(backslashes);
        let high = block.slide::<HALF>(backslashes);
        for (half, set) in [(low, escaped as u8), (high, (escaped >> HALF) as u8)] {
            let shuffle = u8x16::from_slice(simd, &SHUFFLES[usize::from(set)]);
            half.swizzle_dyn(shuffle)
                .store_slice(&mut room[length..length + BLOCK]);
            length += HALF + set.count_ones() as usize;
        }
    }
    (
        length - (BLOCK - tail.len()),
        least.reduce_min(),
        greatest.reduce_max(),
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::put_text;

    fn check(bytes: &[u8]) {
        let mut out = b"before".to_vec();
        let written = put_text(&mut out, bytes);
        let expected = str::from_utf8(bytes)
            .ok()
            .map(|text| serde_json::to_string(text).unwrap());
        assert_eq!(written.is_some(), expected.is_some());
        assert_eq!(
            str::from_utf8(&out).unwrap(),
            format!("before{}", expected.unwrap_or_default())
        );
    }

    #[test]
    fn every_placing_of_quotes_in_a_block_is_escaped() {
        for set in 0..=u16::MAX {
            check(&std::array::from_fn::<u8, 16, _>(|at| {
                if set >> at & 1 == 1 {
                    b'"'
                } else {
                    b'a' + at as u8
                }
            }));
        }
    }

    proptest! {
        #[test]
        fn text_is_written_as_serde_writes_it(text in r#"[a-c"\\é😀\x7f ]{0,70}[\x00\n]?[a"]{0,20}"#) {
            check(text.as_bytes());
        }

        #[test]
        fn bytes_that_are_not_utf8_append_nothing(text in "[a\"]{0,40}", byte in 0x80u8.., at in 0..40usize) {
            let mut bytes = text.into_bytes();
            bytes.insert(at.min(bytes.len()), byte);
            check(&bytes);
        }
    }
}
