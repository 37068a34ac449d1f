//! Credentials stay out, and the record names them without their values.

use agentrt_integration::{Profile, Run, agentrt, json};

use crate::{in_workspace, tree};

#[test]
fn hidden_files_are_gone_from_every_host_mount() {
    let dir = tree(
        "mkdir -p app/.aws; echo hunter2 | tee .env app/.env.local app/.aws/credentials
         echo visible | tee .env.example .env.test ca.pem; git init -q; git add .env.test
         git -c user.name=A -c user.email=a@example.test commit -qm first",
    );
    let script = "find /work -type f ! -path '*/.git/*' | xargs cat";
    in_workspace(&dir).control().sh(script).says("hunter2");
    for run in [in_workspace(&dir), Run::busybox().volume(&dir, "/work")] {
        let run = run.sh(script);
        assert_eq!(run.ok(), "visible\nvisible\nvisible");
        run.log().has(json!({"kind": "exit"}));
        (agentrt(["log", run.id(), "--json"]).run())
            .says("app/.env.local")
            .says("app/.aws")
            .never_says("hunter2");
    }
}

#[test]
fn variables_that_look_like_credentials_are_removed_in_run_and_exec() {
    let run = Run::busybox()
        .env("GITHUB_TOKEN", "hunter2")
        .env("DB_PASSWORD", "kept-on-purpose")
        .env("EDITOR", "vi");
    run.control().sh("env").says("hunter2");
    let profile = Profile::new("[process]\nkeep_env = ['DB_PASSWORD']");
    let container = run
        .profile(&profile)
        .start_sh("env >/tmp/e; mv /tmp/e /tmp/env; sleep 3600");
    let in_run = container.exec("until cat /tmp/env; do sleep 0.1; done");
    let in_exec = container
        .exec_with(&["-e", "AWS_SECRET_ACCESS_KEY=hunter2"], &["env"])
        .run();
    for seen in [in_run, in_exec] {
        seen.says("EDITOR=vi")
            .says("DB_PASSWORD=kept-on-purpose")
            .never_says("hunter2");
    }
    for name in ["GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY"] {
        (container.log()).has(json!({"kind": "rewrite", "path": format!("process.env[{name}]")}));
    }
    agentrt(["log", container.id(), "--json"])
        .run()
        .never_says("hunter2");
}
