//! What `agentrt agent` adds to an agent's own start, in a home with nvm, rustup and pyenv.

use agentrt_integration::{Cmd, Developer, sh};

use crate::{Row, milliseconds};

const BINS: [&str; 5] = [
    ".nvm/versions/node/v22/bin",
    ".cargo/bin",
    ".pyenv/shims",
    ".opencode/bin",
    ".local/bin",
];

pub fn start() {
    let mut developer = Developer::new();
    developer
        .sh("cp -R /opt/lab/agents/. /opt/lab/toolchains/. ~")
        .ok();
    // A sandbox searches /opt, where no developer has the lab's trees. So this group comes last.
    sh("umount /opt/lab/agents /opt/lab/toolchains /opt/lab/root && sync").ok();
    BINS.iter().for_each(|bin| developer.put_on_the_path(bin));
    developer.export("ANTHROPIC_API_KEY", "sk-made-up-1234567890");
    developer
        .sandbox(&[], "node --version; cargo --version; python --version")
        .ok();

    let row = Row {
        work: "`agent claude -- --version`",
        peer: "Claude Code alone",
        unit: "ms",
        rounds: 31,
    };
    // With the flags that `agent` adds, Claude Code loads more of itself before it answers.
    let own = [
        "claude",
        "--dangerously-skip-permissions",
        "--settings",
        r#"{"sandbox":{"enabled":false}}"#,
        "--version",
    ];
    let sides = [&["agentrt", "agent", "claude", "--", "--version"][..], &own];
    row.compare(sides.each_ref(), |words| {
        milliseconds(|| drop(developer.command(Cmd::new(words[0]).args(&words[1..])).ok()))
    });
}
