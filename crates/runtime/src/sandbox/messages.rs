//! Between `sandbox` and its init, over init's standard input. Init is inside, and so not trusted.

use agentrt_protocol::Fd;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(super) enum ToInit {
    /// Before all else: a file with the [furnishings](super::Furnishing) of the home, in JSON.
    Furnish(Fd),
    /// Answered by `Input`.
    Prepare { terminal: bool },
    /// In place of `Prepare`: this file is the command's standard input.
    PrepareWithFile(Fd),
    /// In place of `Prepare`: init's standard output is its terminal, and is to be the command's input too.
    PrepareWithOwnTerminal,
    /// Run the command, with these signals ignored.
    Run { ignored: Vec<i32> },
    /// A terminal's signals are for the command's whole process group.
    Signal { number: i32, to_group: bool },
}

#[derive(Serialize, Deserialize)]
pub(super) enum FromInit {
    /// The master of the command's terminal, or the writing end of its standard input.
    Input(Fd),
    Stopped,
    /// Where the command has left the file that was its standard input.
    Position(u64),
    /// The command died of `SIGINT`.
    Interrupted,
}
