//! What the schema targets share.

use pillion::schema::Decoder;
use serde_json::value::RawValue;

/// A payload either becomes one JSON value behind the earlier output, or leaves that as it was.
pub fn check_decoding(decoder: &Decoder, payload: &[u8]) {
    const EARLIER: &str = "[1,";
    let mut out = EARLIER.as_bytes().to_vec();
    let decoded = decoder.decode(None, payload, &mut out).ok();
    let out = String::from_utf8(out).expect("the output is UTF-8");
    let json = out.strip_prefix(EARLIER).expect("earlier output survives");
    match decoded {
        Some(()) => {
            let value: &RawValue = serde_json::from_str(json).expect("the output is JSON");
            assert_ne!(value.get(), "null", "null would look like a tombstone");
        }
        None => assert_eq!(json, ""),
    }
}
