//! Whatever decodes is well formed, and encodes again under any limit with only its top cut off.
#![no_main]

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use pillion::engine::metadata::{Kept, Metadata};
use pillion::engine::{Head, Progress};

libfuzzer_sys::fuzz_target!(|input: (i64, u8, &[u8])| {
    let (offset, limit, bytes) = input;
    check(offset, limit.into(), bytes);
    // Mutation alone would never get past the checksum.
    let checksum = crc32fast::hash(&[&offset.to_be_bytes(), bytes].concat());
    let sealed = URL_SAFE_NO_PAD.encode([bytes, &checksum.to_be_bytes()].concat());
    for format in 1..=2 {
        let text = format!("pillion{format}:{sealed}");
        check(offset, limit.into(), text.as_bytes());
    }
});

fn check(offset: i64, limit: usize, text: &[u8]) {
    let Some(whole) = Metadata::decode(offset, text) else {
        return;
    };
    let mut expected = whole.progress.clone();
    let heads = expected.heads.iter().map(Head::start);
    let ranges = expected.settled.iter().flat_map(|it| [it.start, it.end]);
    let below = [offset].into_iter().chain(heads);
    assert!(below.chain([expected.frontier]).chain(ranges).is_sorted());

    let (text, kept) = whole.encode(limit);
    assert!(text.len() <= limit);
    if let Kept::Below(end) = kept {
        expected.cut(end);
    }
    if !text.is_empty() {
        let read = Metadata::decode(offset, text.as_bytes()).expect("what we wrote");
        assert_eq!((read.origin, read.owner), (whole.origin, whole.owner));
        assert_eq!(outline(&read.progress), outline(&expected));
    }
}

fn outline(progress: &Progress) -> impl PartialEq + std::fmt::Debug {
    let heads = Vec::from_iter(progress.heads.iter().map(|head| (head.offset, head.kind)));
    (progress.frontier, heads, progress.settled.clone())
}
