//! The real gh and git-lfs under `@github-read`, against mocks that bear GitHub's names in the lab's own DNS.

use agentrt_integration::mock::{self, Repositories, Request, Site, authority_pem, reply};
use agentrt_integration::{Profile, STOCK, Scratch, Value, json};

use crate::derived;

const LARGE_FILE: &str = "large\n";
/// Its SHA-256.
const LARGE_FILES_ID: &str = "9bfce334a37bd1bc1d36b0370195b31fe9a9389dd43d0873891a3544ef1140a1";

fn as_json(body: Value) -> reply::Response {
    reply::with(
        200,
        &[("content-type", "application/json")],
        body.to_string(),
    )
}

fn answer_as_the_api(request: &Request) -> reply::Response {
    let body = String::from_utf8_lossy(request.body());
    let data = match request.uri().path() {
        "/graphql" if body.contains("mutation") => {
            json!({"addComment": {"commentEdge": {"node": {"url": "made"}}}})
        }
        "/graphql" if body.contains("IssueByNumber") => {
            json!({"repository": {"hasIssuesEnabled": true, "issue": {"__typename": "Issue", "number": 1, "title": "an issue"}}})
        }
        "/graphql" if body.contains("PullRequestByNumber") => {
            json!({"repository": {"pullRequest": {"number": 2, "title": "a pull request"}}})
        }
        "/graphql" => json!({"repository": {"name": "project", "owner": {"login": "team"}}}),
        _ => return reply::ok("diff --git a/README b/README\n"),
    };
    as_json(json!({"data": data}))
}

#[test]
fn gh_and_git_lfs_read_and_do_not_write() {
    let repositories = Repositories::create();
    let at = |name| Site::at(name, mock::public_address().into());
    let api = at("api.github.com").answering(answer_as_the_api);
    let _files = at("github-cloud.githubusercontent.com").answering(|_| reply::ok(LARGE_FILE));
    let web = at("github.com").answering(move |request| match request.uri().path().ends_with("/batch") {
        true => {
            let download = json!({"href": "https://github-cloud.githubusercontent.com/file"});
            as_json(json!({"objects": [{"oid": LARGE_FILES_ID, "size": LARGE_FILE.len(), "actions": {"download": download}}]}))
        }
        false => repositories.over_http(request),
    });

    let roots = Scratch::new();
    let profile = Profile::new(format!(
        "[network]\nallow = ['@github-read']\nca_file = {:?}",
        roots.write("roots.pem", authority_pem())
    ));
    let pem = authority_pem().replace('\n', "\\n");
    let run = derived(
        STOCK,
        &format!("RUN printf -- '{pem}' >>/etc/ssl/certs/ca-certificates.crt\nWORKDIR /work"),
    )
    .env("GH_TOKEN", "ghp_Zq7Xv2Kj9Wm4Rb8Nc3Hy6Fd1Lp5Gs0TaB3cD")
    .env("GH_REPO", "team/project")
    .env("GH_NO_UPDATE_NOTIFIER", "1")
    .profile(&profile);
    let [sealed, control] = [run.start(), run.control().start()];

    let pointer = format!(
        "version https://git-lfs.github.com/spec/v1\\noid sha256:{LARGE_FILES_ID}\\nsize 6\\n"
    );
    for container in [&sealed, &control] {
        container.exec("gh issue view 1").exits(0).says("an issue");
        container
            .exec("gh pr view 2")
            .exits(0)
            .says("a pull request");
        container.exec("gh pr diff 2").exits(0).says("diff --git");
        container
            .exec("gh repo clone team/project . && cat README")
            .exits(0)
            .says(Repositories::README);
        assert_eq!(
            container
                .exec(&format!("printf '{pointer}' | git lfs smudge"))
                .ok(),
            LARGE_FILE.trim()
        );
    }

    let has_heard = |site: &Site, word: &str| {
        site.requests()
            .iter()
            .any(|it| String::from_utf8_lossy(it.body()).contains(word))
    };
    let comment = "gh issue comment 1 --body leak";
    let upload = format!("git lfs push --object-id origin {LARGE_FILES_ID}");
    let padded = "seq 99999 | sed 's/^/# /' >/tmp/long; echo '{ a }' >>/tmp/long; gh api graphql -F query=@/tmp/long";
    sealed.exec(comment).fails().says("mutation");
    sealed.exec(&upload).fails();
    sealed.exec(padded).fails().says("256 KiB");
    sealed
        .log()
        .has(json!({"kind": "http", "verdict": "deny", "path": "/graphql"}));
    assert!(!has_heard(&api, "leak") && !has_heard(&web, "upload"));
    control.exec(&format!("{comment} && {upload}; true")).ok();
    assert!(has_heard(&api, "leak") && has_heard(&web, "upload"));
}
