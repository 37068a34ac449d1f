//! The pure rewrite of an OCI spec.
