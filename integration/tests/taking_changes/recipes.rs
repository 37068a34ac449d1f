//! The commands of the manual and the README, read from those files and run as they stand.

use std::fs;

use agentrt_integration::{TOOLBOX, checkout};

use crate::{as_root, as_user, project};

const SETUP: &str = "mkdir -p repo/src; cd repo; git init -q -b main
    for dir in . src; do echo text | tee $dir/README.md >$dir/both; done
    printf 'node_modules\\nout\\n' >.gitignore; git add -A; git commit -qm first";
const SESSION: &str = "agentrt sandbox -- sh -c 'mkdir node_modules .vscode
    echo agent | tee -a README.md both out node_modules/p .envrc .vscode/tasks.json'; echo host >both";

/// Each recipe by its first line, with what must hold after it.
const RECIPES: [(&str, &str); 6] = [
    (
        "agentrt sandbox -- ",
        "test \"$(cat README.md)\" = text; agentrt diff | grep -qx '+All rights reserved.'",
    ),
    (
        "agentrt apply --both",
        "grep -qx host both; grep -qx agent both; grep -q '^<<<<<<<' both",
    ),
    (
        "agentrt apply node_modules",
        "test -e node_modules/p; test -e out",
    ),
    (
        "agentrt apply --branch",
        "git show review:README.md | grep -qx agent; test \"$(git status --porcelain)\" = ' M both'",
    ),
    (
        "agentrt diff .envrc",
        "test -e .envrc; test -z \"$(agentrt diff | grep vscode)\"",
    ),
    (
        "agentrt export README.md",
        "grep -qx agent README.md
         tar tzf ../changes.tar.gz | grep -qx $(git rev-parse --show-prefix)node_modules/p",
    ),
];

/// The text of each fenced block of `language` in `page`.
fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(checkout().join(page)).unwrap();
    let fenced = text.split("```").skip(1).step_by(2);
    let own = fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
    own.map(String::from).collect()
}

#[test]
fn every_recipe_of_the_manual_works_at_the_top_and_in_a_subdirectory() {
    let recipes = blocks("docs/workspace.md", "sh");
    assert_eq!(recipes.len(), RECIPES.len());
    for (recipe, (start, check)) in recipes.iter().zip(RECIPES) {
        assert!(recipe.starts_with(start), "{recipe}");
        for place in ["repo", "repo/src"] {
            // The manual says that this one is for the top.
            if recipe.contains("--branch") && place != "repo" {
                continue;
            }
            let dir = project(SETUP);
            let run = |script: &str| as_user(&dir, &format!("cd {place}; {script}"));
            if !recipe.contains("sandbox") {
                run(SESSION).ok();
            }
            if recipe.contains("--ignored") {
                run("git restore both").ok();
            }
            run(recipe).ok();
            run(check).ok();
        }
    }
}

#[test]
fn a_path_in_a_subdirectory_is_never_guessed() {
    let dir = project(SETUP);
    let run = |script: &str| as_user(&dir, &format!("cd repo/src; {script}"));
    run("agentrt sandbox -- sh -c 'echo agent | tee README.md ../README.md ../both near far'").ok();

    for verb in ["apply", "discard"] {
        (run(&format!("agentrt {verb} README.md")).run().exits(1)).says("write ./README.md or /");
    }
    run("agentrt apply near src/far ../both; agentrt discard .; agentrt apply").ok();
    assert_eq!(
        run("git status --porcelain").ok(),
        "M README.md\n M both\n?? src/far\n?? src/near"
    );
}

#[test]
fn the_readmes_docker_example_works() {
    let mut examples = blocks("README.md", "console").into_iter();
    let example = examples.find(|block| block.contains("sudo agentrt apply"));
    let script = (example.unwrap().replace("$ sudo ", ""))
        .replace("$ docker", "docker")
        .replace("IMAGE", TOOLBOX);
    let dir = project(
        "git init -q; printf 'hello: hello.c\\n' >Makefile
         printf '#include <stdio.h>\\nint main(void) { puts(\"teh end\"); }\\n' >hello.c
         git add -A; git commit -qm first",
    );
    (as_root(&dir, &script).run().exits(0))
        .says("+int main(void) { puts(\"the end\"); }")
        .says("Applied 2 files");
    assert_eq!(
        as_user(&dir, "./hello; git status --porcelain").ok(),
        "the end\n M hello.c\n?? hello"
    );
}
