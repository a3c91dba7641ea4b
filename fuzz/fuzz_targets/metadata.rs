//! Whatever decodes is well formed, and encodes again under any limit with only its top cut off.
#![no_main]

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use pillion::engine::metadata::{decode, encode};

libfuzzer_sys::fuzz_target!(|input: (i64, u8, &[u8])| {
    let (offset, limit, bytes) = input;
    check(offset, limit.into(), bytes);
    // Mutation alone would never get past the checksum.
    let checksum = crc32fast::hash(&[&offset.to_be_bytes(), bytes].concat());
    let sealed = URL_SAFE_NO_PAD.encode([bytes, &checksum.to_be_bytes()].concat());
    check(
        offset,
        limit.into(),
        format!("pillion1:{sealed}").as_bytes(),
    );
});

fn check(offset: i64, limit: usize, metadata: &[u8]) {
    let Some((topic_id, whole)) = decode(offset, metadata) else {
        return;
    };
    let mut end = offset;
    for range in &whole.settled {
        assert!(end < range.start && range.start < range.end);
        end = range.end;
    }
    let mut cut = whole.clone();
    let text = encode(topic_id, &mut cut, limit);
    assert!(text.len() <= limit && whole.settled.starts_with(&cut.settled));
    if !text.is_empty() {
        assert_eq!(decode(offset, text.as_bytes()), Some((topic_id, cut)));
    }
}
