//! Any schema that a registry might serve, then a zero byte and a payload for it.
#![no_main]

use pillion::schema::{Decoder, SchemaType};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut parts = input.splitn(2, |&byte| byte == 0);
    let Some(Ok(text)) = parts.next().map(str::from_utf8) else {
        return;
    };
    let payload = parts.next().unwrap_or(&[0, 0]);
    for schema_type in [SchemaType::Avro, SchemaType::Protobuf] {
        if let Ok(decoder) = Decoder::new(schema_type, text, &[]) {
            pillion_fuzz::check_decoding(&decoder, payload);
        }
    }
});
