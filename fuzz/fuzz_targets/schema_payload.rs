//! Any field, against schemas that between them use every type.
#![no_main]

use std::sync::LazyLock;

use pillion::codec::schema::{Decoder, Frame, SchemaType};

static DECODERS: LazyLock<Vec<Decoder>> = LazyLock::new(|| {
    [
        (SchemaType::Avro, include_str!("../schemas/every_type.avsc")),
        (
            SchemaType::Protobuf,
            include_str!("../schemas/every_type.proto"),
        ),
        (SchemaType::Json, "{}"),
    ]
    .map(|(schema_type, text)| Decoder::new(schema_type, text, &[]).unwrap())
    .into()
});

libfuzzer_sys::fuzz_target!(|field: &[u8]| {
    if let Some(frame) = Frame::parse(field) {
        let decoder = &DECODERS[frame.schema_id as usize % DECODERS.len()];
        pillion_fuzz::check_decoding(decoder, frame.payload);
    }
});
