//! The agents' own terminal interfaces, in tmux.

use std::time::Instant;

use agentrt_integration::mock::model::{finished, prompt};
use agentrt_integration::{Developer, patience};

use crate::{Agent, CLAUDE, CODEX, GEMINI, OPENCODE, developer, key};

pub struct Tmux<'a>(pub &'a Developer);

impl Tmux<'_> {
    pub fn run(&self, arguments: &str) -> String {
        self.0.sh(&format!("tmux -S ~/tmux {arguments}")).ok()
    }

    pub fn wait_for(&self, text: &str) -> String {
        let deadline = Instant::now() + patience(90);
        loop {
            let screen = self.run("capture-pane -p -J");
            if screen.contains(text) {
                return screen;
            }
            assert!(
                Instant::now() < deadline,
                "the screen lacks {text:?}:\n{screen}"
            );
            std::thread::sleep(patience(1) / 4);
        }
    }

    /// The screen a moment later, with its lines wrapped as they are shown.
    pub fn settled(&self) -> String {
        std::thread::sleep(patience(1));
        self.run("capture-pane -p")
    }

    /// An interface takes an Enter that comes with the text for part of a paste.
    pub fn type_line(&self, text: &str) {
        self.run(&format!("send-keys -l '{text}'"));
        self.wait_for(text);
        std::thread::sleep(patience(1));
        self.run("send-keys Enter");
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        self.0.sh("tmux -S ~/tmux kill-server").attempt();
    }
}

/// `ready` is what its prompt shows, and `quit` what ends it.
fn asks_only_about_packages_and_only_once(agent: &Agent, ready: &str, quit: &str) {
    let mut developer = developer();
    developer.export(agent.key, &key());
    let tmux = Tmux(&developer);
    tmux.run("new-session -d -x 160 -y 50 sh");
    for is_first in [true, false] {
        tmux.type_line(&format!(
            "clear; agentrt agent {}; echo status=$?",
            agent.name
        ));
        if is_first {
            tmux.wait_for("package registries");
            tmux.run("send-keys n Enter");
        }
        tmux.wait_for(ready);
        tmux.type_line(&prompt(&format!("touch made-{is_first}")));
        tmux.wait_for(&finished(1));
        tmux.type_line(quit);
        tmux.wait_for("status=0");
    }
    developer
        .agentrt(&["diff", "--stat"])
        .run()
        .says("made-true")
        .says("made-false");
}

#[test]
fn claude_reaches_its_prompt() {
    asks_only_about_packages_and_only_once(&CLAUDE, "bypass permissions on", "/exit");
}

#[test]
fn codex_reaches_its_prompt() {
    asks_only_about_packages_and_only_once(&CODEX, "YOLO", "/quit");
}

#[test]
fn gemini_reaches_its_prompt() {
    asks_only_about_packages_and_only_once(&GEMINI, "Type your message", "/quit");
}

#[test]
fn opencode_reaches_its_prompt() {
    asks_only_about_packages_and_only_once(&OPENCODE, "Ask anything", "/exit");
}
