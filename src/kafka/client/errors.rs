//! librdkafka's error codes as metric labels and API codes.

use rdkafka::error::{KafkaError, RDKafkaErrorCode};

pub fn code_of(error: &KafkaError) -> RDKafkaErrorCode {
    error
        .rdkafka_error_code()
        .unwrap_or(RDKafkaErrorCode::Unknown)
}

/// `IllegalGeneration` as `illegal_generation`.
pub fn snake_case(code: RDKafkaErrorCode) -> String {
    let mut name = String::new();
    let mut after_lower = false;
    for letter in format!("{code:?}").chars() {
        if after_lower && letter.is_ascii_uppercase() {
            name.push('_');
        }
        after_lower = letter.is_ascii_lowercase();
        name.push(letter.to_ascii_lowercase());
    }
    name
}

/// Whether a commit failed only because the group was rebalancing.
pub fn is_rebalance(code: RDKafkaErrorCode) -> bool {
    use RDKafkaErrorCode::{IllegalGeneration, RebalanceInProgress, StaleMemberEpoch};
    matches!(
        code,
        IllegalGeneration | RebalanceInProgress | StaleMemberEpoch
    )
}
