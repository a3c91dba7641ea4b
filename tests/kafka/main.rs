//! The real binary against real Apache Kafka. Needs Java and Maven: `cargo test --test kafka`.

#[path = "../rig/mod.rs"]
mod rig;
