//! Speaking to a warden of agentrt 0.1, which keeps its container across an upgrade.
//!
//! Its messages have no envelope, its descriptors go by position, and its refusals are plain text.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(crate) fn write(frame: &mut Vec<u8>, message: &impl Serialize) -> serde_json::Result<()> {
    let mut message = serde_json::to_value(message)?;
    if message.get("Sealed").is_some() {
        message = "Sealed".into();
    }
    serde_json::to_writer(frame, &message)
}

/// `descriptors` says how many came with `body`.
pub(crate) fn read<T: DeserializeOwned>(body: &[u8], descriptors: usize) -> serde_json::Result<T> {
    let mut message: Value = serde_json::from_slice(body)?;
    if message == "Admitted" {
        let user_namespace = (descriptors > 3).then_some(3);
        message = json!({"Admitted": {"init": 0, "inner_network": 1, "ruleset": 2, "user_namespace": user_namespace}});
    } else if let Some(Value::Object(network)) = message.get_mut("Joined") {
        network.insert("inner".into(), 0.into());
    } else if let Some(why) = message.get_mut("Refused") {
        *why = json!({"Other": why});
    }
    serde_json::from_value(message)
}
