//! TLS, SASL and ACLs, against one broker that has a listener of each kind.

mod authority;
mod broker;
mod issuer;
mod traffic;

mod check;
mod modes;
mod rotation;
mod secrets;
