//! The README's first commands, run as they stand. What the terminal shows meanwhile becomes its picture:
//!
//!     integration/run agents --nocapture recording | sed -n '/^<svg/,/^<\/svg/p' >docs/demo.svg

use agentrt_integration::checkout;
use agentrt_integration::mock::model;

use crate::terminal::Tmux;
use crate::{CLAUDE, developer, key};

const COLUMNS: usize = 104;
const ROWS: usize = 24;
const SECONDS_A_SCREEN: usize = 3;
const ASKED: &str = "Fix the failing test, and commit";
const ANSWER: &str = "add() subtracted. The test passes now, and the fix is committed.";

#[test]
fn the_readme_opens_with_commands_that_work() {
    let readme = std::fs::read_to_string(checkout().join("README.md")).unwrap();
    let mut commands = readme.lines().filter_map(|line| line.strip_prefix("$ "));
    let mut developer = developer();
    developer.export(CLAUDE.key, &key());
    developer.export("PS1", "$ ");
    developer.write(".config/agentrt/presets/packages.toml", "");
    developer.sh("mv ~/project ~/my-project").ok();
    developer.cwd = developer.home.to_path_buf();
    model::rehearse(
        ASKED,
        "sed -i 's/a - b/a + b/' add.js && npm test && git commit -am 'Fix add'",
        ANSWER,
    );

    let tmux = Tmux(&developer);
    tmux.run(&format!("-u new-session -d -x {COLUMNS} -y {ROWS} sh"));
    let mut screens = Vec::new();
    let mut next = || commands.next().unwrap();
    tmux.type_line(next());
    let steps = [
        (next(), "bypass permissions on"),
        (ASKED, ANSWER),
        ("/exit", "agentrt apply"),
        (next(), "+module.exports"),
        (next(), "Applied"),
    ];
    for (typed, shown) in steps {
        tmux.run(&format!("send-keys -l '{typed}'"));
        screens.push(tmux.wait_for(typed));
        tmux.type_line("");
        tmux.wait_for(shown);
        screens.push(tmux.settled());
    }
    let state = developer
        .sh("cd my-project; npm -s test; git status --short; git log -1 --format=%s")
        .ok();
    assert_eq!(state, "Fix add");
    println!("\n{}", as_svg(&screens));
}

/// A viewer that does not animate shows the last screen.
fn as_svg(screens: &[String]) -> String {
    let (width, height) = (COLUMNS * 17 / 2 + 24, ROWS * 17 + 24);
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} {height}\" \
         font-family=\"ui-monospace,Menlo,Consolas,'DejaVu Sans Mono',monospace\" font-size=\"14\" fill=\"#e6e6e6\">\n\
         <rect width=\"100%\" height=\"100%\" rx=\"6\" fill=\"#1b1d22\"/>\n"
    );
    // A screen that only adds what was typed is shown for a second.
    let seconds = |number: usize| {
        if number.is_multiple_of(2) {
            1
        } else {
            SECONDS_A_SCREEN
        }
    };
    let total: usize = (0..screens.len()).map(seconds).sum();
    for (number, screen) in screens.iter().enumerate() {
        let from: usize = (0..number).map(seconds).sum();
        let [from, to] = [from, from + seconds(number)].map(|it| it as f64 / total as f64);
        let at_rest = u8::from(number + 1 == screens.len());
        svg += &format!(
            "<g opacity=\"{at_rest}\"><animate attributeName=\"opacity\" calcMode=\"discrete\" values=\"0;1;0\" \
             keyTimes=\"0;{from:.3};{to:.3}\" dur=\"{total}s\" repeatCount=\"indefinite\"/>\n"
        );
        for (row, line) in screen
            .lines()
            .enumerate()
            .filter(|(_, line)| !line.trim().is_empty())
        {
            let text = line.trim_end().replace('&', "&amp;").replace('<', "&lt;");
            svg += &format!(
                "<text x=\"12\" y=\"{}\" xml:space=\"preserve\">{text}</text>\n",
                26 + row * 17
            );
        }
        svg += "</g>\n";
    }
    svg + "</svg>"
}
