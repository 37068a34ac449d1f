//! Entry points for the target `link` in integration/fuzz.

use std::io::Write;
use std::os::unix::net::UnixStream;

use agentrt_protocol::Channel;

use super::link::{Link, Side};
use super::machine::harmless;
use super::messages::{FromCommand, FromGuest};

/// Reads `bytes` as the host reads its link, with a flow open in each direction. It opens no network socket. Returns
/// the words that would be shown for the link's end.
pub fn link(bytes: &[u8]) -> std::io::Result<String> {
    let link = Link::new(agentrt_linux::child::memory_file(bytes)?, Side::Host);
    let _flows = link.duplex(0)?;
    let error = link.listen(|message: FromGuest| {
        if let FromGuest::Observed(observation) = message {
            // The warden must be able to read whatever the hub passes on.
            let passed_on = serde_json::to_vec(&observation)?;
            assert_eq!(Some(observation), serde_json::from_slice(&passed_on).ok());
        }
        Ok(())
    });
    Ok(error.to_string())
}

/// Reads `bytes` as an attendant reads its channel. Returns the words of the guest's that would be shown.
pub fn answers(bytes: &[u8]) -> std::io::Result<String> {
    let (ours, mut theirs) = UnixStream::pair()?;
    theirs.write_all(bytes)?;
    drop(theirs);
    let channel = Channel::from(ours);
    let mut words = String::new();
    while let Ok(Some(answer)) = channel.receive() {
        if let FromCommand::Failed(problem) = answer {
            words += &harmless(&problem);
        }
    }
    Ok(words)
}
