//! What a service is sent, and what of its reply an agent gets.

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use crate::harness::{Dev, Folder, Guest, POLICIES, SETTINGS, Seen, Tool, text};

/// Each capability takes any value under each of its arguments' names.
fn serving(query: &str, actions: &[(&str, &str, &str)]) -> (Dev, Tool) {
    let (folder, api) = (Folder::new(), Tool::start());
    folder.service("api", &format!("{}{query}", api.url), "{ kind = 'token' }");
    for (name, arguments, settings) in actions {
        let listed: Value = arguments.split_whitespace().map(|it| (it, json!({}))).collect();
        folder
            .action(name, &format!("arguments = '{}'\n{settings}", json!({"properties": listed})));
    }
    folder.agent("fetcher", Guest::default().call_with_input("surety.fetch"));
    (Dev::with(folder, ""), api)
}

fn sent(dev: &Dev, api: &Tool, capability: &str, arguments: Value) -> Seen {
    dev.start(capability, "", &arguments).succeeds();
    api.requests().pop().unwrap()
}

#[test]
fn each_kind_of_body_is_sent_as_its_service_reads_it() {
    let post = |rest: &str| format!("http = {{ method = 'POST', path = '/', {rest} }}");
    let (dev, api) = serving(
        "",
        &[
            (
                "api.form",
                "amount items metadata",
                &post("content_type = 'application/x-www-form-urlencoded'"),
            ),
            (
                "api.upload",
                "purpose file",
                &post("content_type = 'multipart/form-data', styles.file = 'file'"),
            ),
            (
                "api.patch",
                "steps",
                &post("content_type = 'application/json-patch+json', body = 'steps'"),
            ),
            ("api.csv", "rows", &post("content_type = 'text/csv', body = 'rows'")),
            ("api.ping", "", &post("body = []")),
        ],
    );
    let charge =
        json!({"amount": 5, "items": [{"price": "p 1"}], "metadata": {"note": "a&amount=9"}});
    let form = sent(&dev, &api, "api.form", charge);
    assert_eq!(
        (form.header("content-type"), form.body.as_str()),
        (
            "application/x-www-form-urlencoded",
            "amount=5&items[0][price]=p%201&metadata[note]=a%26amount%3D9"
        )
    );
    let posing = dev.start("api.form", "", &json!({"metadata": {"x]&amount[": "9"}}));
    assert!(posing.fails_its_call("invalid_arguments").contains("bracket"));

    let file = json!({"content": "YSxi", "encoding": "base64", "filename": "q.csv", "content_type": "text/csv"});
    let upload = sent(&dev, &api, "api.upload", json!({"file": file, "purpose": "evidence"}));
    let boundary =
        upload.header("content-type").strip_prefix("multipart/form-data; boundary=").unwrap();
    assert_eq!(
        upload.body.replace(boundary, "B").replace("\r\n", "|"),
        "--B|Content-Disposition: form-data; name=\"purpose\"||evidence|\
         --B|Content-Disposition: form-data; name=\"file\"; filename=\"q.csv\"|Content-Type: text/csv||a,b|--B--|"
    );
    let patch = sent(&dev, &api, "api.patch", json!({"steps": [{"op": "remove", "path": "/a"}]}));
    assert_eq!(
        (patch.header("content-type"), patch.body.as_str()),
        ("application/json-patch+json", r#"[{"op":"remove","path":"/a"}]"#)
    );
    assert_eq!(sent(&dev, &api, "api.csv", json!({"rows": "a,b\n"})).body, "a,b\n");
    for empty in ["api.ping", "api.form"] {
        assert_eq!(sent(&dev, &api, empty, json!({})).header("content-length"), "0");
    }
}

#[test]
fn an_objects_keys_cannot_stand_in_for_other_parameters() {
    let post = |rest: &str| {
        format!(
            "http = {{ method = 'POST', path = '/', content_type = 'application/x-www-form-urlencoded', styles.extra = 'form', {rest} }}"
        )
    };
    let (dev, api) = serving(
        "",
        &[
            ("api.query", "amount extra", &post("query.extra = '{extra}', body = ['amount']")),
            ("api.listed", "amount extra", &post("body = ['amount', 'extra']")),
            ("api.unlisted", "amount extra", &post("headers = {}")),
        ],
    );
    for (name, why) in [
        ("api.query", "another parameter"),
        ("api.listed", "another parameter"),
        ("api.unlisted", "must list"),
    ] {
        let posing = dev.start(name, "", &json!({"extra": {"amount": 9999}}));
        assert!(posing.fails_its_call("invalid_arguments").contains(why), "{name}");
    }
    assert_eq!(
        sent(&dev, &api, "api.listed", json!({"amount": 1, "extra": {"note": "a"}})).body,
        "amount=1&note=a"
    );
}

#[test]
fn lists_and_objects_go_in_their_styles_beside_the_services_own_query() {
    let http = "effect = 'read'\nhttp.method = 'GET'\nhttp.path = '/items/{ids}/{+file}'\n\
        http.query = { tag = '{tags}', sort = '{sort}', created = '{created}', color = '{color}' }\n\
        http.styles = { ids = 'simple', sort = { style = 'form', explode = false }, created = 'deepObject', color = 'pipeDelimited' }";
    let (dev, api) =
        serving("?api-version=1", &[("api.list", "ids file tags sort created color", http)]);
    let arguments = json!({
        "ids": [1, 2], "file": "a b/c", "tags": ["x", "y"], "sort": ["name", "-age"], "created": {"gt": 5}, "color": ["red", "blue"],
    });
    let target = "/items/1,2/a%20b/c?api-version=1&color=red%7Cblue&created%5Bgt%5D=5&sort=name,-age&tag=x&tag=y";
    assert_eq!(sent(&dev, &api, "api.list", arguments).target, target);
    for (wrong, why) in [
        (json!({"ids": [1], "file": "a", "sort": ["a,b"]}), "between items"),
        (json!({"ids": [1], "file": "a/../b"}), "`..`"),
        (json!({"ids": [1], "file": "a", "created": {"gt": null}}), "empty list or object"),
        (json!({"ids": [1], "file": "a", "tags": {"admin": true}}), "no style"),
    ] {
        assert!(
            dev.start("api.list", "", &wrong).fails_its_call("invalid_arguments").contains(why)
        );
    }

    // A guest's own request is read as the same call.
    let fetch = json!({"method": "GET", "url": format!("{}{target}", api.url)});
    assert_eq!(sent(&dev, &api, "fetcher", fetch).target, target);
}

#[test]
fn a_policy_sees_the_members_of_a_form_that_a_guest_wrote() {
    let (folder, api) = (Folder::new(), Tool::start());
    folder.service("api", &api.url, "{ kind = 'token' }");
    let arguments =
        "arguments.properties = { amount = { type = 'integer' }, metadata = { type = 'object' } }";
    folder.action("api.charge", &format!("http = {{ method = 'POST', path = '/charges', content_type = 'application/x-www-form-urlencoded' }}\n{arguments}"));
    folder.append(POLICIES, "forbid (principal, action == Action::\"api.charge\", resource) when { context.arguments has amount && context.arguments.amount > 100 };");
    folder.agent("fetcher", Guest::default().call_with_input("surety.fetch"));
    let dev = Dev::with(folder, "");
    let charge = |body: &str| {
        let headers = json!({"content-type": "application/x-www-form-urlencoded"});
        dev.start("fetcher", "", &json!({"method": "POST", "url": format!("{}/charges", api.url), "headers": headers, "body": body}))
    };
    charge("metadata%5Bnote%5D=a+b&amount=100").succeeds();
    charge("amount=101").fails_its_call("policy_denied");
    charge("amount=1&amount=101").fails_its_call("invalid_arguments");
    let bodies: Vec<_> = api.requests().into_iter().map(|it| it.body).collect();
    assert_eq!(bodies, ["amount=100&metadata[note]=a%20b"]);
}

#[test]
fn a_200_that_says_it_failed_is_an_error_and_may_free_its_charge() {
    let slack = "http = { method = 'POST', path = '/' }\namounts.cost = 'cost'\ntotals.spent = { amount = 'cost', per = 'user', max = 1 }\n\
        error_when = { field = 'ok', among = [false], not_done = true }";
    let (dev, api) = serving("", &[("api.post", "cost", slack)]);
    api.answer_refunds(|_| Json(json!({"ok": false, "error": "channel_not_found"})));
    let post = || dev.start("api.post", "", &json!({"cost": 1}));
    assert!(post().fails_its_call("service_error").contains("channel_not_found"));
    api.answer_refunds(|_| Json(json!({"ok": true})));
    assert_eq!(post().succeeds()["output"], json!({"ok": true}));
    post().fails_its_call("limit_exceeded");
}

#[test]
fn an_unreadable_200_is_no_success_where_its_body_could_say_that_it_failed() {
    let post =
        "http = { method = 'POST', path = '/' }\nerror_when = { field = 'ok', among = [false] }";
    let (dev, api) = serving("", &[("api.post", "", post)]);
    api.script(|_| {
        let latin_1 = b"{\"ok\": false, \"error\": \"\xe9\"}".to_vec();
        Some(([("content-type", "application/json; charset=utf-8")], latin_1).into_response())
    });
    dev.start("api.post", "", &json!({})).ends("waiting", "outcome_unknown");
}

#[test]
fn no_declared_query_parameter_shadows_the_credentials() {
    let folder = Folder::new();
    folder.service(
        "api",
        "https://api.example.com",
        "{ kind = 'api_key', send.query = 'api_key' }",
    );
    let arguments = "arguments = { type = 'object', properties.key.type = 'string' }";
    folder.action(
        "api.get",
        &format!("http = {{ method = 'GET', path = '/', query.API_KEY = '{{key}}' }}\n{arguments}"),
    );
    let checked = folder.surety("policy check project");
    assert!(checked.is_refused(2, "invalid_project").contains("`API_KEY` carries"), "{checked:?}");
}

#[test]
fn named_headers_reach_the_agent_under_the_bodys_limits() {
    let list = "effect = 'read'\nhttp = { method = 'GET', path = '/' }\nreply_headers = ['Link', 'X-Echo']";
    let (dev, api) = serving("", &[("api.list", "", list)]);
    api.script(|seen| {
        let headers = [
            ("link", "</?page=2>; rel=\"next\""),
            ("x-echo", seen.token()),
            ("set-cookie", "a=b"),
            ("x-other", "unasked"),
        ];
        Some((StatusCode::OK, headers, Json(json!({"id": 1}))).into_response())
    });
    let output = dev.start("api.list", "", &json!({})).succeeds()["output"].take();
    let headers = json!({"link": "</?page=2>; rel=\"next\"", "x-echo": "[credential removed]"});
    assert_eq!(output, json!({"id": 1, "surety_headers": headers}));

    dev.purpose("fields.'api.list' = ['id']");
    dev.apply("");
    assert_eq!(dev.start("api.list", "", &json!({})).succeeds()["output"], json!({"id": 1}));
    dev.replace(SETTINGS, "'X-Echo'", "'Set-Cookie'");
    assert!(
        text(&dev.surety("policy check project").json["error"]["message"]).contains("Set-Cookie")
    );
}
