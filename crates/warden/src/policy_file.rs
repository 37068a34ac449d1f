//! The file in which the workload reads what it may reach, and what was kept from it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;

use agentrt_protocol::Event;
use agentrt_session::text::{plain, shorten};

use crate::lock;

/// So many withheld things are named. The log has the rest.
const MOST_NAMED: usize = 500;

pub(crate) struct PolicyFile {
    path: PathBuf,
    /// How to write and to install.
    guide: String,
    content: Mutex<Content>,
}

struct Content {
    network: String,
    /// Each variable's name or path, with the reason.
    withheld: BTreeMap<String, String>,
}

impl PolicyFile {
    /// The file at `path` says `network` and `guide` already.
    pub fn new(path: PathBuf, network: String, guide: String) -> Self {
        let withheld = BTreeMap::new();
        let content = Content { network, withheld }.into();
        Self {
            path,
            guide,
            content,
        }
    }

    pub fn set_network(&self, network: String) {
        let mut content = lock(&self.content);
        if content.network != network {
            content.network = network;
            self.write(&content);
        }
    }

    /// Lists what `events` withhold. Returns them without those that it had listed before.
    pub fn add_withheld(&self, mut events: Vec<Event>) -> Vec<Event> {
        let mut content = lock(&self.content);
        let before = content.withheld.len();
        events.retain(|event| match event.withheld() {
            Some((what, _)) if content.withheld.contains_key(what) => false,
            Some((what, why)) if content.withheld.len() < MOST_NAMED => {
                content.withheld.insert(what.into(), why.into());
                true
            }
            _ => true,
        });
        if content.withheld.len() > before {
            self.write(&content);
        }
        events
    }

    fn write(&self, content: &Content) {
        let mut text = content.network.clone() + &self.guide;
        if !content.withheld.is_empty() {
            text += "\nKept from this container, or shown without their credentials. Only the operator can change that:\n";
        }
        for (what, why) in &content.withheld {
            text += &format!("  {}: {why}\n", shorten(&plain(what), 200));
        }
        // The directory is gone once the container has been deleted, and the log has it all anyway.
        let _ = agentrt_linux::file::replace(&self.path, text.as_bytes(), 0o644);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_withheld_is_listed_and_recorded_once_and_stays_text() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("policy");
        let file = PolicyFile::new(path.clone(), "old\n".into(), "guide\n".into());
        let hidden = || vec![Event::withheld_file("/w/a\nb".as_ref(), "hidden", "why")];
        assert_eq!(file.add_withheld(hidden()), hidden());
        assert_eq!(file.add_withheld(hidden()), []);
        file.set_network("new\n".into());

        let text = std::fs::read_to_string(path).unwrap();
        assert!(
            text.starts_with("new\nguide\n") && text.ends_with("\n  /w/a\\nb: why\n"),
            "{text}"
        );
    }
}
