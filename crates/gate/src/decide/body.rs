//! Whether a request's body only reads, in the protocols where reading and writing share a method and a path.

use agentrt_policy::BodyRule;
use apollo_parser::Parser;
use apollo_parser::cst::Definition;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderValue};
use hyper::http::request::Parts;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Refusal;

const MOST_NESTING: usize = 100;
const MOST_TOKENS: usize = 20_000;

/// A member that is unknown or repeated is refused, as a server could take it for one of these.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Graphql {
    query: String,
    #[serde(default, rename = "operationName")]
    _operation_name: IgnoredAny,
    #[serde(default, rename = "variables")]
    _variables: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LfsBatch {
    operation: String,
    #[serde(default, rename = "objects")]
    _objects: IgnoredAny,
    #[serde(default, rename = "transfers")]
    _transfers: IgnoredAny,
    #[serde(default, rename = "ref")]
    _reference: IgnoredAny,
    #[serde(default, rename = "hash_algo")]
    _hash: IgnoredAny,
}

/// Leaves the server one way to read the request: as the JSON that [`check`] reads.
pub fn pin_down(rule: BodyRule, head: &mut Parts) -> Result<(), Refusal> {
    // Some servers let the query's parameters stand in for the body's members.
    if head.uri.query().is_some() || head.headers.contains_key(CONTENT_ENCODING) {
        return Err(Refusal::Ambiguous(
            "a body that a rule judges must come plain, and with no query",
        ));
    }
    let json = match rule {
        BodyRule::GraphqlQuery => "application/json",
        BodyRule::LfsDownload => "application/vnd.git-lfs+json",
    };
    head.headers
        .insert(CONTENT_TYPE, HeaderValue::from_static(json));
    Ok(())
}

pub fn check(rule: BodyRule, body: &[u8]) -> Result<(), Refusal> {
    // serde would also fill a structure from an array.
    let is_an_object = body.trim_ascii_start().starts_with(b"{");
    match rule {
        BodyRule::GraphqlQuery => match serde_json::from_slice::<Graphql>(body) {
            Ok(request) if is_an_object => check_graphql(&request.query),
            _ => Err(Refusal::Body(
                "the body is not one GraphQL request, with only query, operationName and variables",
            )),
        },
        BodyRule::LfsDownload => match serde_json::from_slice::<LfsBatch>(body) {
            Ok(batch) if is_an_object && batch.operation == "download" => Ok(()),
            _ => Err(Refusal::Body(
                "the rule passes Git LFS downloads, and this is none",
            )),
        },
    }
}

/// Every operation counts, whichever of them the request names.
fn check_graphql(document: &str) -> Result<(), Refusal> {
    let malformed = Refusal::Body("the GraphQL is malformed, too long or nested too deep");
    // Parsers differ on which of these end a comment, and so on what the comment hides.
    let may_end_a_line =
        |c: char| c.is_control() && !"\t\n".contains(c) || "\u{2028}\u{2029}".contains(c);
    if document.replace("\r\n", "\n").contains(may_end_a_line) {
        return Err(malformed);
    }
    let tree = Parser::new(document)
        .recursion_limit(MOST_NESTING)
        .token_limit(MOST_TOKENS)
        .parse();
    if tree.errors().len() > 0 {
        return Err(malformed);
    }
    let only_reads = |definition| match definition {
        Definition::OperationDefinition(operation) => operation
            .operation_type()
            .is_none_or(|kind| kind.query_token().is_some()),
        Definition::FragmentDefinition(_) => true,
        _ => false,
    };
    match tree.document().definitions().all(only_reads) {
        true => Ok(()),
        false => Err(Refusal::Body(
            "the rule passes GraphQL queries, and this has a mutation or a subscription",
        )),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn passes(document: &str) -> bool {
        check(
            BodyRule::GraphqlQuery,
            json!({"query": document}).to_string().as_bytes(),
        )
        .is_ok()
    }

    #[test]
    fn a_query_passes_whatever_words_it_holds() {
        for document in [
            "{ viewer { login } }",
            "query Q($n: Int!) { a(n: $n) { ...F } }\r\nfragment F on A { mutation }",
            "# mutation { a }\nquery mutation { a(text: \"} mutation { b\") }",
            r#"{ a(text: """ \""" } mutation { b """) }"#,
        ] {
            assert!(passes(document), "{document}");
        }
    }

    #[test]
    fn no_spelling_of_a_mutation_passes() {
        let deep = format!("{}b{}", "{a".repeat(50_000), "}".repeat(50_000));
        let deep_value = format!("{{a(b: {}1{})}}", "[".repeat(5000), "]".repeat(5000));
        for document in [
            "mutation { a }",
            "\u{feff}, mutation{a}",
            "query A { a } mutation B { b }",
            "subscription { a }",
            "{ a } # \r mutation { b }",
            "{ a } # \u{2028} mutation { b }",
            "type A { b: Int }",
            "{ a",
            "",
            &deep,
            &deep_value,
        ] {
            assert!(!passes(document), "{document:.40}");
        }
        for body in [
            r#"{"query": "{ a }", "query": "mutation { b }"}"#,
            r#"{"query": "{ a }", "Query": "mutation { b }"}"#,
            r#"{"query": "{ a }", "extensions": {"persistedQuery": {}}}"#,
            r#"{"query": "\u006dutation { b }"}"#,
            r#"{"query": "{ a }"} {"query": "mutation { b }"}"#,
            r#"["{ a }", {"query": "mutation { b }"}]"#,
        ] {
            assert!(
                check(BodyRule::GraphqlQuery, body.as_bytes()).is_err(),
                "{body}"
            );
        }
    }

    #[test]
    fn of_git_lfs_only_a_download_passes() {
        let batch = |operation| {
            json!({"operation": operation, "objects": [], "ref": {"name": "a"}}).to_string()
        };
        assert_eq!(
            check(BodyRule::LfsDownload, batch("download").as_bytes()),
            Ok(())
        );
        assert!(check(BodyRule::LfsDownload, batch("upload").as_bytes()).is_err());
    }
}
