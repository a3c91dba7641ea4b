//! The values of all records: orders, as plain JSON or framed for a Schema Registry.

use anyhow::Result;
use fastrand::Rng;
use serde::Serialize;
use serde_json::json;

use crate::http::Server;

/// Distinct values are drawn from a pool this large, which is more than any codec's batch.
const POOL_BYTES: usize = 4 << 20;

/// The stand-in registry answers 403 for this schema.
pub const STRAY_ID: u8 = 9;

/// The discriminant is the schema's id.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    Json = 0,
    Avro = 1,
    Protobuf = 2,
    JsonSchema = 3,
}

#[derive(Serialize)]
struct Order {
    id: u32,
    status: &'static str,
    items: Vec<Item>,
    note: String,
}

#[derive(Serialize)]
struct Item {
    product: String,
    count: u32,
}

pub fn values(json_bytes: usize, encoding: Encoding) -> Vec<Vec<u8>> {
    let mut random = Rng::with_seed(1);
    (0..POOL_BYTES / json_bytes)
        .map(|_| Order::random(json_bytes, &mut random).encode(encoding))
        .collect()
}

impl Order {
    /// An order whose JSON has exactly this size.
    fn random(json_bytes: usize, random: &mut Rng) -> Self {
        const ITEM_BYTES: usize = r#"{"product":"blue-lamp-12345","count":1},"#.len();
        const COLOURS: [&str; 4] = ["blue", "grey", "pink", "teal"];
        const THINGS: [&str; 4] = ["lamp", "desk", "sofa", "vase"];
        let mut order = Self {
            id: random.u32(1_000_000..10_000_000),
            status: ["paid", "open", "sent"][random.usize(..3)],
            items: Vec::new(),
            note: String::new(),
        };
        for _ in 0..(json_bytes - order.json().len()) / ITEM_BYTES {
            let (colour, thing) = (COLOURS[random.usize(..4)], THINGS[random.usize(..4)]);
            let product = format!("{colour}-{thing}-{}", random.u32(10_000..100_000));
            order.items.push(Item {
                product,
                count: random.u32(1..10),
            });
        }
        order.note = (order.json().len()..json_bytes)
            .map(|_| random.lowercase())
            .collect();
        order
    }

    fn encode(&self, encoding: Encoding) -> Vec<u8> {
        let frame = [0, 0, 0, 0, encoding as u8];
        match encoding {
            Encoding::Json => self.json(),
            Encoding::Avro => [&frame[..], &self.avro()].concat(),
            // The zero selects the first message of the schema.
            Encoding::Protobuf => [&frame[..], &[0], &self.protobuf()].concat(),
            Encoding::JsonSchema => [&frame[..], &self.json()].concat(),
        }
    }

    fn json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("an order is valid JSON")
    }

    fn avro(&self) -> Vec<u8> {
        let long = |value: usize| varint(value << 1);
        let string = |text: &str| [long(text.len()), text.into()].concat();
        let mut parts = vec![
            long(self.id as usize),
            string(self.status),
            long(self.items.len()),
        ];
        for item in &self.items {
            parts.extend([string(&item.product), long(item.count as usize)]);
        }
        parts.extend([long(0), string(&self.note)]);
        parts.concat()
    }

    fn protobuf(&self) -> Vec<u8> {
        let number = |field: u8, value: u32| [vec![field << 3], varint(value as usize)].concat();
        let bytes = |field: u8, value: &[u8]| {
            [&[(field << 3) | 2], &varint(value.len())[..], value].concat()
        };
        let mut parts = vec![number(1, self.id), bytes(2, self.status.as_bytes())];
        for item in &self.items {
            parts.push(bytes(
                3,
                &[bytes(1, item.product.as_bytes()), number(2, item.count)].concat(),
            ));
        }
        parts.push(bytes(4, self.note.as_bytes()));
        parts.concat()
    }
}

fn varint(mut value: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

const AVRO: &str = r#"{"type": "record", "name": "Order", "fields": [
    {"name": "id", "type": "int"},
    {"name": "status", "type": "string"},
    {"name": "items", "type": {"type": "array", "items": {"type": "record", "name": "Item",
        "fields": [{"name": "product", "type": "string"}, {"name": "count", "type": "int"}]}}},
    {"name": "note", "type": "string"}]}"#;

const PROTOBUF: &str = r#"syntax = "proto3";
    message Order { int32 id = 1; string status = 2; repeated Item items = 3; string note = 4; }
    message Item { string product = 1; int32 count = 2; }"#;

/// A stand-in for the Schema Registry that knows the three schemas of an order.
pub fn serve_schemas() -> Result<Server> {
    Server::start(|request, reply| {
        let path = request.path().split('?').next().unwrap_or_default();
        let schema = match path {
            "/schemas/ids/1" => json!({"schema": AVRO}),
            "/schemas/ids/2" => json!({"schemaType": "PROTOBUF", "schema": PROTOBUF}),
            "/schemas/ids/3" => json!({"schemaType": "JSON", "schema": r#"{"type": "object"}"#}),
            _ if path == format!("/schemas/ids/{STRAY_ID}") => return 403,
            _ => return 404,
        };
        reply.extend(schema.to_string().bytes());
        200
    })
}
