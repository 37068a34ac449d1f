//! One suite, with the same results under runc and under agentrt.

use std::fmt::Debug;

use agentrt_integration::{Container, Run, Scratch, Value, docker, eventually, unique};

/// Runs `case` under runc, then under agentrt, and compares what it returns.
#[track_caller]
fn both<T: PartialEq + Debug>(case: impl Fn(Run) -> T) {
    let under_runc = case(Run::busybox().control());
    eprintln!("runc passed");
    assert_eq!(case(Run::busybox()), under_runc, "agentrt is on the left");
}

/// A container that exits with 3 on `signal`, and is ready for it.
fn trapping(run: &Run, signal: &str) -> Container {
    let container = run.start_sh(&format!(
        "trap 'exit 3' {signal}; echo ready; sleep 3600 & wait"
    ));
    eventually("the trap is set", || {
        container.docker(&["logs"]).ok() == "ready"
    });
    container
}

#[test]
fn input_and_both_outputs_pass_whole() {
    let input: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
    both(|run| {
        let (_container, command) = run
            .flags(["-i"])
            .prepare(&["sh", "-c", "cat; echo aside >&2"]);
        let output = command.stdin(input.clone()).run();
        assert!(output.exits(0).bytes == input);
        assert_eq!(output.stderr, "aside\n");
    });
}

#[test]
fn a_terminal_has_its_size_and_carries_keys() {
    const DIALOGUE: &str = "echo ready; read -r word; stty size </dev/tty; echo got-$word >/dev/stdout; trap 'exit 9' INT; echo armed; sleep 60";
    let converse = |command: agentrt_integration::Cmd| {
        let mut session = command.tty().spawn();
        session.wait_for("ready");
        session.send("it\r");
        session.wait_for("armed");
        session.send("\x03");
        session.finish().exits(9).says("got-it").says("24 80");
    };
    // The client sends the size after the start, so wait for it to arrive.
    let script =
        format!("until [ \"$(stty size 2>&1)\" = '24 80' ]; do sleep 0.1; done; {DIALOGUE} & wait");
    both(|run| {
        let (_container, command) = run.clone().flags(["-it"]).prepare(&["sh", "-c", &script]);
        converse(command);
        converse(run.start().exec_with(&["-it"], &["sh", "-c", &script]));
    });
}

#[test]
fn init_is_pid_one_and_passes_the_status_on() {
    both(|run| {
        run.flags(["--init"])
            .sh("cat /proc/1/comm; exit 4")
            .exits(4)
            .says("docker-init");
    });
}

#[test]
fn statuses_come_through() {
    both(|run| {
        for status in [0, 1, 125, 255] {
            run.sh(&format!("exit {status}")).exits(status);
        }
        let container = run.start();
        container.exec("exit 42").exits(42);
        container.exec("kill -USR1 $$").exits(138);
        container.docker(&["kill"]).ok();
        assert_eq!(container.wait(), 137);
    });
}

#[test]
fn a_command_that_cannot_run_gives_126_or_127() {
    both(|run| {
        run.run(&["nonesuch"])
            .exits(127)
            .says("executable file not found in $PATH");
        run.run(&["/bin/nonesuch"])
            .exits(127)
            .says("no such file or directory");
        run.run(&["/etc/group"])
            .exits(126)
            .says("permission denied");
        let container = run.start();
        let in_exec = ["nonesuch", "/bin/nonesuch", "/etc/group"].map(|command| {
            container
                .exec_with(&[], &[command])
                .run()
                .fails()
                .says(command)
                .status
        });
        (run.run(&["/etc"]).status, in_exec)
    });
}

#[test]
fn exec_takes_input_user_directory_and_variables() {
    both(|run| {
        let container = run.env("FROM_RUN", "a").start();
        let flags = ["-i", "-u", "1234:5678", "-w", "/etc", "-e", "FROM_EXEC=b"];
        let script = "echo $(cat) $(id -u):$(id -g) $PWD $FROM_RUN $FROM_EXEC >/dev/stdout";
        let command = container.exec_with(&flags, &["sh", "-c", script]);
        assert_eq!(command.stdin("text").ok(), "text 1234:5678 /etc a b");
    });
}

#[test]
fn thirty_execs_run_at_once() {
    both(|run| {
        let container = run.start();
        let start = |index| {
            let script = format!(
                "touch /tmp/here-{index}; until [ $(ls /tmp | grep -c here-) = 30 ]; do sleep 0.5; done; echo {index}"
            );
            container.exec_with(&[], &["sh", "-c", &script]).spawn()
        };
        let execs: Vec<_> = (0..30).map(start).collect();
        for (index, exec) in execs.into_iter().enumerate() {
            assert_eq!(exec.finish().ok(), index.to_string());
        }
    });
}

#[test]
fn one_exec_can_stop_the_server_of_another() {
    both(|run| {
        let container = run.start();
        container
            .exec("echo page >/tmp/index.html; httpd -p 80 -h /tmp")
            .ok();
        assert_eq!(container.exec("wget -qO- http://localhost/").ok(), "page");
        container.exec("kill $(pidof httpd)").ok();
        eventually("the server is gone", || {
            container.exec("wget -qO- http://localhost/").status != 0
        });
    });
}

#[test]
fn health_checks_see_the_container() {
    both(|run| {
        let flags = [
            "--health-cmd=test -e /tmp/well",
            "--health-interval=500ms",
            "--health-retries=1",
        ];
        let container = run.flags(flags).start();
        let health = || container.inspect(".State.Health.Status");
        eventually("it is unhealthy", || health() == "unhealthy");
        container.exec("touch /tmp/well").ok();
        eventually("it is healthy", || health() == "healthy");
    });
}

#[test]
fn stop_asks_and_then_kills() {
    both(|run| {
        let willing = trapping(&run, "TERM");
        willing.docker(&["stop"]).ok();
        assert_eq!(willing.wait(), 3);
        let deaf = run.start();
        deaf.docker(&["stop", "-t", "1"]).ok();
        assert_eq!(deaf.wait(), 137);
    });
}

#[test]
fn a_real_time_signal_arrives() {
    both(|run| {
        let container = trapping(&run, "37");
        container.docker(&["kill", "-s", "37"]).ok();
        assert_eq!(container.wait(), 3);
    });
}

#[test]
fn a_paused_container_resumes_stops_and_goes() {
    both(|run| {
        let container = trapping(&run, "TERM");
        container.docker(&["pause"]).ok();
        container.exec("true").fails();
        container.docker(&["unpause"]).ok();
        container.exec("true").ok();
        container.docker(&["pause"]).ok();
        container.docker(&["stop"]).ok();
        assert_eq!(container.wait(), 3);
        container.docker(&["rm"]).ok();
    });
}

#[test]
fn top_lists_the_workload_alone() {
    both(|run| {
        let container = run.start();
        container.exec_with(&["-d"], &["sleep", "1234"]).ok();
        let top = || container.docker(&["top"]).args(["-o", "pid,args"]).ok();
        eventually("both sleep", || {
            top().contains("sleep 1234") && !top().contains("sh -c")
        });
        assert_eq!(top().lines().count(), 3, "{}", top());
    });
}

#[test]
fn stats_and_update_reach_the_cgroup() {
    both(|run| {
        let container = run.flags(["--memory=64m", "--memory-swap=64m"]).start();
        let limits = [
            "--memory=96m",
            "--memory-swap=96m",
            "--pids-limit=3",
            "--cpus=1",
        ];
        container.docker(&["update"]).args(limits).ok();
        let stats: Value = container
            .docker(&["stats", "--no-stream", "--format={{json .}}"])
            .run()
            .json();
        assert_eq!(stats["PIDs"], "1");
        assert!(
            stats["MemUsage"].as_str().unwrap().ends_with("/ 96MiB"),
            "{stats}"
        );
        container.docker(&["update", "--pids-limit=20"]).ok();
        container
            .exec("for i in $(seq 30); do sleep 1 & done")
            .says("can't fork");
    });
}

#[test]
fn running_out_of_memory_is_reported() {
    both(|run| {
        let run = run.flags(["--memory=32m", "--memory-swap=32m"]);
        run.run(&["probe", "allocate", "8"]).ok();
        // The engine can miss the event if the container ends in the same instant.
        let container = run.start();
        container
            .exec_with(&[], &["probe", "allocate", "128"])
            .run()
            .exits(137);
        run.run(&["probe", "allocate", "128"]).exits(137);
        container.docker(&["kill"]).ok();
        eventually("Docker knows", || {
            container.inspect(".State.OOMKilled") == "true"
        });
    });
}

#[test]
fn restart_keeps_files_and_logs() {
    both(|run| {
        let container = run.start_sh("echo x >>/tmp/starts; echo x >>~/starts; cat /tmp/starts ~/starts | wc -l; echo aside >&2; exec sleep 3600");
        let logs = || container.docker(&["logs"]).run();
        eventually("it has run", || logs().stderr == "aside\n");
        container.docker(&["restart", "-t", "0"]).ok();
        eventually("it has run again", || logs().stderr == "aside\naside\n");
        assert_eq!(logs().stdout, "2\n4\n");
    });
}

#[test]
fn cp_goes_in_and_out() {
    both(|run| {
        let (container, host) = (run.start(), Scratch::new());
        let file = host.write("in", "text");
        let inside = |path: &str| format!("{}:{path}", container.name);
        for path in ["/tmp/in", "/top-level"] {
            docker(["cp", file.to_str().unwrap(), &inside(path)]).ok();
        }
        container.exec("cat /tmp/in /top-level >/tmp/out").ok();
        docker(["cp", &inside("/tmp/out"), host.str()]).ok();
        assert_eq!(host.read("out"), "texttext");
    });
}

#[test]
fn diff_and_commit_hold_what_was_written() {
    both(|run| {
        let done = run.sh("echo a >/tmp/a; echo b >~/b");
        done.ok();
        let image = unique("lab.test/committed");
        done.container.docker(&["commit"]).arg(&image).ok();
        assert_eq!(Run::image(&image).sh("cat /tmp/a /root/b").ok(), "a\nb");
        let mut changes: Vec<_> = done
            .container
            .docker(&["diff"])
            .ok()
            .lines()
            .map(String::from)
            .collect();
        changes.sort();
        changes
    });
}

#[test]
fn a_process_starts_with_the_same_inheritance() {
    const SCRIPT: &str = "umask; grep -E 'Sig(Ign|Blk)' /proc/self/status; ls /proc/self/fd; hostname; ulimit -n; cat /proc/self/oom_score_adj";
    both(|run| {
        let run = run.flags([
            "--hostname=named",
            "--ulimit=nofile=300",
            "--oom-score-adj=200",
        ]);
        (run.sh(SCRIPT).ok(), run.start().exec(SCRIPT).ok())
    });
}
