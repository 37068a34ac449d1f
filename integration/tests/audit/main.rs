//! The record of what a container did, and the verbs that read it.
//!
//! Engines: docker-28

mod profiles;
mod recorded;
mod stored;

/// Escapes for a terminal, a right-to-left override and markup.
const HOSTILE: &str = "\x1b]0;title\x07\u{9b}2J\u{202e}</pre><script>alert(1)</script>";

/// Asserts that nothing of [`HOSTILE`] could act on a terminal that shows `text`.
#[track_caller]
fn assert_inert(text: &str) {
    assert!(text.contains("alert(1)"), "{text}");
    assert!(
        !text.contains(['\x1b', '\x07', '\u{9b}', '\u{202e}']),
        "{text:?}"
    );
}
