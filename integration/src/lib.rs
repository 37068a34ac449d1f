//! Black-box tests on real engines.
