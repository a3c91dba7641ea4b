//! The real binary against real Apache Kafka. Needs Java and Maven: `cargo test --test kafka`.

mod membership;

mod ledger;
mod samples;
mod webhook;
mod workers;

mod absence;
mod bounds;
mod bytes;
mod commits;
mod controls;
mod dead_letters;
mod delivery;
mod denied_topic;
mod flow;
mod gaps;
mod keys;
mod lanes;
mod leases;
mod logs;
mod network;
mod old_broker;
mod outputs;
mod produce;
mod properties;
mod push;
mod refusals;
mod routes;
mod runbook;
#[cfg(feature = "schema")]
mod schema;
mod security;
mod slow_requests;
