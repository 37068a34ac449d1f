//! In a shell, `agentrt sandbox -- CMD` behaves as CMD would. Each script runs with `$S` empty, as the
//! control, and with `$S` as that prefix.
//!
//! Engines: bare

use agentrt_integration::{Child, Cmd, Log, Scratch, USER, agentrt, eventually, json, sh, unique};

/// Calls `test` with a shell for the control, for root's sandbox and for a user's.
fn in_each(program: &[&str], test: impl Fn(Cmd, &Scratch)) {
    for (prefix, ordinary) in [
        ("", false),
        ("agentrt sandbox --", false),
        ("agentrt sandbox --", true),
    ] {
        eprintln!("with {prefix:?}, as an ordinary user: {ordinary}");
        let project = Scratch::new();
        let shell = Cmd::new(program[0])
            .args(&program[1..])
            .env("S", prefix)
            .dir(&project)
            .limit(40);
        project.chown(if ordinary { USER } else { 0 });
        test(if ordinary { shell.as_user() } else { shell }, &project);
    }
}

fn script_says(script: &str, expected: &str) {
    in_each(&["bash", "-c", script], |shell, _| {
        assert_eq!(shell.ok(), expected)
    });
}

/// An interactive shell, and the name of a process that `$SLEEPER` runs beneath a parent that waits.
fn interactively(test: impl Fn(&mut Child, &str)) {
    in_each(&["bash", "--norc", "-i"], |shell, _| {
        let name = unique("nap");
        let sleeper = format!("(exec -a {name} sleep 600); exit 9");
        let mut shell = shell
            .env("SLEEPER", sleeper)
            .env("PS1", "ready> ")
            .env("TERM", "dumb")
            .tty()
            .spawn();
        shell.wait_for("ready> ");
        test(&mut shell, &name);
    });
}

/// Waits until the process called `name` is in this state of `ps`, or with `""` until it is gone.
#[track_caller]
fn becomes(name: &str, state: &str) {
    let list = format!("ps -eo state=,args= | awk '$2 == \"{name}\" {{print $1}}'");
    eventually(&format!("{name} is {state:?}"), || sh(&list).ok() == state);
}

#[test]
fn ctrl_z_stops_the_whole_job_and_ctrl_c_ends_it_and_its_loop() {
    for redirection in [">/dev/null", ""] {
        interactively(|shell, name| {
            shell.send(format!("$S bash -c \"$SLEEPER\" {redirection}\r"));
            becomes(name, "S");
            shell.send("\x1a");
            shell.wait_for("Stopped");
            becomes(name, "T");
            shell.send("fg\r");
            becomes(name, "S");
            shell.send("\x03");
            becomes(name, "");
            eventually("the prompt is back", || {
                shell.text().matches("ready> ").count() == 3
            });
            shell.send(format!(
                "echo status-$?; for i in 1 2; do $S bash -c \"$SLEEPER\" {redirection}; done\r"
            ));
            shell.wait_for("status-130");
            becomes(name, "S");
            shell.send("\x03");
            eventually("the loop has ended", || {
                shell.text().matches("ready> ").count() == 4
            });
        });
    }
}

#[test]
fn a_job_runs_in_the_background_and_gets_the_terminal_after_fg() {
    interactively(|shell, name| {
        shell.send("$S sh -c 'echo back$((6 * 7))' & wait $!; echo status-$?\r");
        shell.wait_for("back42");
        shell.wait_for("status-0");
        shell.send("$S bash -c \"$SLEEPER\" &\r");
        becomes(name, "S");
        shell.send("echo still-$((1 + 1)); fg\r");
        shell.wait_for("still-2");
        eventually("Ctrl-C has reached it", || {
            shell.send("\x03");
            sh(&format!("exec pgrep -f '^{name}'")).run().status == 1
        });
    });
}

#[test]
fn a_closed_terminal_ends_it_unless_under_nohup() {
    let hang_up = r#"
import os, pty, sys
pid, master = pty.fork()
if pid == 0:
    os.execvp("sh", ["sh", "-c", "exec " + sys.argv[1]])
input()
os.close(master)
print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) in (-1, 129))
"#;
    in_each(&["python3", "-c", hang_up], |python, _| {
        let name = unique("nap");
        let start = |line: &str| python.clone().arg(line.replace("NAME", &name)).spawn();
        let mut attached = start("$S bash -c '(exec -a NAME sleep 600); exit 9' >/dev/null");
        becomes(&name, "S");
        attached.send("\n");
        assert_eq!(attached.finish().ok(), "True");
        becomes(&name, "");

        let mut detached =
            start("nohup $S bash -c '(exec -a NAME sleep 2); exit 9' >/dev/null 2>&1");
        becomes(&name, "S");
        detached.send("\n");
        assert_eq!(detached.finish().ok(), "False");
    });
}

#[test]
fn a_write_that_fails_fails_the_command_and_a_closed_pipe_ends_it() {
    script_says("$S /bin/echo hi >/dev/full; echo $?", "1");
    script_says("$S yes | head -n 1; echo ${PIPESTATUS[0]}", "y\n141");
}

#[test]
fn input_that_the_command_does_not_read_is_left_for_the_next() {
    script_says(
        "seq 3 | while read n; do $S echo got $n; done",
        "got 1\ngot 2\ngot 3",
    );
    script_says(
        "seq 3 >list; while read n; do $S sh -c 'read m; echo $0 $m' $n; done <list",
        "1 2\n3",
    );
    script_says(
        r"printf 'name\nb\na\n' >table; { $S head -n 1; sort; } <table",
        "name\na\nb",
    );
    script_says("head -c 5000000 /dev/zero | $S wc -c", "5000000");
}

#[test]
fn non_blocking_streams_lose_nothing() {
    let unblock = "python3 -c 'import os; os.set_blocking(0, False); os.set_blocking(1, False)'";
    let patient_cat = "python3 -c 'import os; os.set_blocking(0, True); os.set_blocking(1, True); os.execlp(\"cat\", \"cat\")'";
    let script = format!(
        "(sleep 1; head -c 3000000 /dev/zero) | ({unblock}; $S {patient_cat}) | (sleep 2; wc -c)"
    );
    script_says(&script, "3000000");
}

#[test]
fn recording_a_command_never_fails_it() {
    script_says(
        "$S sh -c 'for i in $(seq 2000); do sh -c \": & exec /bin/true\" || echo failed; done 2>&1'",
        "",
    );
    let project = Scratch::new();
    project.chown(USER);
    let data = format!("--data-dir={}/.data", project.str());
    agentrt([
        &data,
        "sandbox",
        "--",
        "sh",
        "-c",
        "/bin/echo one 'two words'",
    ])
    .dir(&project)
    .as_user()
    .ok();
    let log = Log::printed_by(agentrt([&data, "log", "last", "--json"]).as_user());
    assert_eq!(
        log.matching(json!({"argv": ["/bin/echo", "one", "two words"], "path": "/bin/echo"}))
            .len(),
        1
    );
}

#[test]
fn the_callers_umask_holds() {
    script_says("umask 077; $S sh -c umask", "0077");
}

#[test]
fn only_the_variables_that_lead_outside_are_dropped() {
    script_says(
        "MAIL_HOST=a DISPLAY_NAME=b SSH_PORT=22 $S printenv MAIL_HOST DISPLAY_NAME SSH_PORT",
        "a\nb\n22",
    );
    let script = "echo [$DISPLAY$LATIN]; cat $AGENTRT_POLICY";
    let inside = sh(&format!(
        "cd /; DISPLAY=:0 LATIN=$(printf 'caf\\351') agentrt sandbox -- sh -c '{script}'"
    ));
    inside
        .run()
        .says("[]")
        .says("withheld or redacted: LATIN;")
        .says("DISPLAY: it belongs to your login session")
        .says("LATIN: it is not UTF-8");
}

#[test]
fn the_users_own_secrets_in_a_system_directory_are_hidden() {
    sh("mkdir -p /opt/app; echo hunter2 >/opt/app/.env; echo plain >/opt/app/notes").ok();
    sh("echo export DB_PASSWORD=hunter2 >/opt/app/start.sh").ok();
    in_each(
        &[
            "sh",
            "-c",
            "echo $S; $S cat /opt/app/notes /opt/app/.env /opt/app/start.sh; true",
        ],
        |shell, _| {
            let seen = shell.run();
            assert_eq!(
                seen.says("plain").contains("hunter2"),
                !seen.contains("agentrt sandbox"),
                "{seen}"
            );
        },
    );
}
