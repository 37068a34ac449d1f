//! A verb that takes long says so on a terminal, and nowhere else. A FIFO in place of a stored file
//! holds it up.

use std::fs;
use std::io::Write;

use agentrt_integration::{Scratch, agentrt, sh};

#[test]
fn long_work_shows_progress_on_a_terminal_alone() {
    for (words, file, shown) in [
        ("diff last", "workspace/*/baseline", "comparing: "),
        ("apply last", "workspace/*/baseline", "applying: "),
        ("log last --check", "head.json", "checking: "),
    ] {
        for is_terminal in [true, false] {
            let (data, project) = (Scratch::new(), Scratch::new());
            let verb = |words: &str| {
                agentrt(["--data-dir", data.str()])
                    .args(words.split(' '))
                    .dir(&project)
            };
            verb("sandbox -- touch new").ok();
            let file = sh(&format!("ls $PWD/last/{file}")).dir(&data).ok();
            let content = fs::read(&file).unwrap();
            sh(&format!("rm {file} && mkfifo {file}")).ok();

            let mut running = if is_terminal {
                verb(words).tty()
            } else {
                verb(words)
            }
            .spawn();
            match is_terminal {
                true => running.wait_for(shown),
                false => std::thread::sleep(std::time::Duration::from_millis(1500)),
            }
            // A second reading finds a plain file again.
            let mut fifo = fs::File::create(&file).unwrap();
            fs::rename(data.write("plain", &content), &file).unwrap();
            fifo.write_all(&content).unwrap();
            drop(fifo);
            let output = running.finish();
            assert_eq!(
                output.exits(0).contains(" s\x1b[K"),
                is_terminal,
                "{output}"
            );
        }
    }
}
