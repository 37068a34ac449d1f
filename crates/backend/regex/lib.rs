//! regex-lite, under the name of regex.
//!
//! The real one brings Unicode's tables, which are full of pointers. The loader relocates them at each of
//! agentrt's starts, and each helper then keeps 110 KB of its own for them.

pub use regex_lite::*;
