//! Any field, against schemas that between them use every type.
#![no_main]

use std::sync::LazyLock;

use pillion::record::{Field, Frame, Record, SchemaName};
use pillion::schema::{Decoder, SchemaType};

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
    let record = Record::pack(&mut Vec::new(), 0, None, Some(field), []);
    if let Some(frame) = Frame::of(&record.parts(), Field::Value)
        && let SchemaName::Id(id) = frame.name
    {
        let decoder = &DECODERS[id as usize % DECODERS.len()];
        pillion_fuzz::check_decoding(decoder, frame.payload);
    }
});
