//! Pods that restart, scale, clash and fail, under each group protocol.

/// Makes a test for each protocol from each named function.
macro_rules! for_each_protocol {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use crate::membership::fleet::Protocol;

            #[test]
            fn cooperative() {
                super::$test(Protocol::Cooperative);
            }

            #[test]
            fn eager() {
                super::$test(Protocol::Eager);
            }

            #[test]
            fn kip_848() {
                super::$test(Protocol::Kip848);
            }
        }
    )+};
}

mod commit_log;
mod fleet;
mod load;

mod eviction;
mod faults;
mod fencing;
mod hard_stops;
mod operator;
mod renewal;
mod resets;
mod restart;
mod revoking;
mod scaling;
mod silence;
mod start_from;
mod stopping;
mod topics;
mod transactions;
