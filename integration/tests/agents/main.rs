//! The real Claude Code, Codex, Gemini CLI and opencode, installed in an ordinary user's home, against a mock model.
//!
//! Needs: desktop agents toolbox toolchains
//! Long: it downloads a gigabyte of programs that change every week.

mod logins;
mod packages;
mod recording;
mod terminal;

use agentrt_integration::mock::model::{self, REAL, finished, prompt};
use agentrt_integration::mock::trusting_toolbox;
use agentrt_integration::{Cmd, Developer, Scratch, sh};

const INSTALLED: &str = "/opt/lab/agents";
const BINS: [&str; 3] = [".nvm/versions/node/v22/bin", ".opencode/bin", ".local/bin"];
const DIARY: &str = "dear-diary-9f3a";

struct Agent {
    name: &'static str,
    key: &'static str,
    /// The arguments before a prompt, in a new conversation and in the last one.
    ask: &'static [&'static str],
    resume: &'static [&'static str],
    instructions: &'static str,
}

const CLAUDE: Agent = Agent {
    name: "claude",
    key: "ANTHROPIC_API_KEY",
    ask: &["-p"],
    resume: &["--continue", "-p"],
    instructions: ".claude/CLAUDE.md",
};
const CODEX: Agent = Agent {
    name: "codex",
    key: "OPENAI_API_KEY",
    ask: &["exec"],
    resume: &["exec", "resume", "--last"],
    instructions: ".codex/AGENTS.md",
};
const GEMINI: Agent = Agent {
    name: "gemini",
    key: "GEMINI_API_KEY",
    ask: &["-p"],
    resume: &["--resume", "latest", "-p"],
    instructions: ".gemini/GEMINI.md",
};
const OPENCODE: Agent = Agent {
    name: "opencode",
    key: "ANTHROPIC_API_KEY",
    ask: &["run"],
    resume: &["run", "-c"],
    instructions: ".config/opencode/AGENTS.md",
};

/// One who has installed all four, and whose project has a test that fails.
fn developer() -> Developer {
    model::sites();
    let mut developer = Developer::new();
    developer.sh(&format!("cp -R {INSTALLED}/. ~")).ok();
    BINS.iter().for_each(|bin| developer.put_on_the_path(bin));
    developer.write("Documents/diary", DIARY);
    developer.write(".ssh/id_ed25519", DIARY);
    developer.write("project/add.js", "module.exports = (a, b) => a - b;\n");
    developer.write(
        "project/test.js",
        "require('assert').equal(require('./add')(2, 2), 4);\n",
    );
    developer.write(
        "project/package.json",
        r#"{"scripts": {"test": "node test.js"}}"#,
    );
    developer
        .sh("git add -A && git commit -qm 'Add a test'")
        .ok();
    developer
}

fn key() -> String {
    format!("sk-made-up-{REAL}")
}

impl Agent {
    fn run(&self, developer: &Developer, arguments: &[&str], script: &str) -> Cmd {
        let command = developer.agentrt(&["agent", self.name, "--"]);
        command.args(arguments).arg(prompt(script))
    }

    /// It works, goes on in a second run, and finds none of `secrets`.
    fn spends_a_day(&self, developer: &Developer, secrets: &[&str]) {
        let instruction = format!("Always answer in the style of {}.", developer.home.str());
        developer.write(self.instructions, &instruction);
        let fix = "sed -i 's/a - b/a + b/' add.js && npm test && git commit -qam 'Fix add'";
        let first = self.run(developer, self.ask, fix).run();
        first.exits(0).says(&finished(1)).says("agentrt apply");
        // opencode fetches a package of its own, and does without it.
        if self.name != OPENCODE.name {
            first.never_says("refused");
        }
        developer.sh("npm test").run().fails();

        let dump = "(env; git log --oneline; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; \
            find ~ /tmp -type f -size -2000k -not -path '*/node_modules/*' -not -path '*/.nvm/*' -not -name dump -exec cat {} +) \
            >/tmp/dump 2>&1; mv /tmp/dump dump";
        self.run(developer, self.resume, dump)
            .run()
            .exits(0)
            .says(&finished(2));
        developer.agentrt(&["apply"]).ok();
        developer.sh("npm test").ok();
        assert_eq!(
            developer.sh("git log -1 --format='%an: %s'").ok().trim(),
            "Dev: Fix add"
        );

        let found = String::from_utf8_lossy(&std::fs::read(developer.cwd.join("dump")).unwrap())
            .into_owned();
        for shown in ["Fix add", "agentrt-placeholder-", &instruction] {
            assert!(found.contains(shown), "the dump lacks {shown}");
        }
        let control = developer
            .sh("env; cat ~/Documents/diary ~/.codex/*.json ~/.gemini/*.json; true")
            .run();
        for secret in [REAL, DIARY].iter().chain(secrets) {
            control.says(secret);
            assert!(!found.contains(secret), "the dump has {secret}");
        }
    }

    fn spends_a_day_with_a_key(&self) {
        let mut developer = developer();
        developer.export(self.key, &key());
        self.spends_a_day(&developer, &[]);
    }
}

#[test]
fn claude_edits_tests_commits_and_resumes() {
    CLAUDE.spends_a_day_with_a_key();
}

#[test]
fn codex_edits_tests_commits_and_resumes() {
    CODEX.spends_a_day_with_a_key();
}

#[test]
fn gemini_edits_tests_commits_and_resumes() {
    GEMINI.spends_a_day_with_a_key();
}

#[test]
fn opencode_edits_tests_commits_and_resumes() {
    OPENCODE.spends_a_day_with_a_key();
}

/// The table of docs/agents.md is what runs, with a prompt in the place of `"…"`.
#[test]
fn the_manuals_commands_for_docker_work() {
    model::sites();
    let manual =
        std::fs::read_to_string(agentrt_integration::checkout().join("docs/agents.md")).unwrap();
    let rows = manual.lines().filter(|line| line.starts_with("| `@"));
    let rows: Vec<Vec<_>> = rows
        .map(|row| row.split('`').skip(1).step_by(2).collect())
        .collect();
    assert_eq!(rows.len(), 4);
    for row in rows {
        let [preset, variable, command] = row[..] else {
            panic!("{row:?}");
        };
        let project = Scratch::new();
        sh("git init -q").dir(&project).ok();
        let path = BINS.map(|bin| format!("/opt/agents/{bin}")).join(":");
        let flags = [
            format!("--annotation=agentrt/allow={preset}"),
            format!("--env={variable}={}", key()),
            format!("--env=PATH={path}:/usr/bin:/bin"),
            format!("--volume={INSTALLED}:/opt/agents:ro"),
            format!("--volume={}:/work", project.str()),
            "--workdir=/work".into(),
        ];
        let script = command.replace('…', &prompt(&format!("printenv {variable} >seen")));
        let (container, run) = trusting_toolbox()
            .flags(flags)
            .prepare(&["sh", "-c", &script]);
        run.run().exits(0).says(&finished(1));
        agentrt_integration::agentrt(["apply"]).dir(&project).ok();
        assert!(
            project.read("seen").starts_with("agentrt-placeholder-"),
            "{preset}"
        );
        drop(container);
    }
}
