//! Audit records and their store.
