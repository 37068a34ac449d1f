//! Copy-on-write mounts, diff, apply and export.
