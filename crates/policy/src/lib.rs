//! Profiles and host rules.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Network {}
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rule {}
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Secret {}
