//! A reply reaches the agent as the service meant it, or not at all.

use axum::response::IntoResponse;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::harness::{Dev, Folder, Ran, Tool, text};

/// `{"ok":true}`, as `gzip -n` writes it.
const GZIPPED: &str = "H4sIAAAAAAAAA6tWys9WsiopKk2tBQCQX9SnCwAAAA==";

/// `one ` and `two`, each gzipped by itself.
const TWO_MEMBERS: &str = "H4sIAAAAAAACA8vPS1UAAElhrCMEAAAAH4sIAAAAAAACAyspzwcAZorKEQMAAAA=";

fn reader() -> Dev {
    let folder = Folder::new();
    folder.action("payments.read", "http = { method = 'GET', path = '/' }\neffect = 'read'");
    Dev::with(folder, "")
}

fn read(dev: &Dev, header: (&'static str, &'static str), body: &[u8], flags: &str) -> Ran {
    let body = body.to_vec();
    dev.tool.script(move |_| Some(([header], body.clone()).into_response()));
    dev.start("payments.read", flags, &json!({}))
}

#[test]
fn text_is_read_in_its_charset_and_a_file_comes_whole() {
    let dev = reader();
    let typed = |kind, body: &[u8]| read(&dev, ("content-type", kind), body, "");
    assert_eq!(
        typed("text/plain; charset=ISO-8859-1", b"M\xfcller").succeeds()["output"],
        "Müller"
    );
    assert_eq!(
        typed("application/json; charset=\"GBK\"", b"{\"a\":\"\xd6\xd0\"}").succeeds()["output"]["a"],
        "中"
    );
    assert!(
        typed("application/json", b"\"M\xfcller\"")
            .fails_its_call("reply_withheld")
            .contains("charset")
    );

    assert_eq!(
        typed("text/plain; charset=utf8mb4", "Müller".as_bytes()).succeeds()["output"],
        "Müller"
    );
    for charset in ["text/plain; charset=utf-7", "text/plain; charset=UTF-16"] {
        assert!(typed(charset, b"\0+\0A").fails_its_call("reply_withheld").contains("charset"));
    }
    for kind in ["application/pdf;charset=ISO-8859-1", "application/octet-stream"] {
        assert_eq!(typed(kind, b"\xff\xfe\x01\x02").succeeds()["output"]["content"], "//4BAg==");
    }

    let pdf = b"%PDF-1.7\n%\xe2\xe3\xcf\xd3\n";
    let file = typed("application/pdf", pdf).succeeds()["output"].take();
    assert_eq!(
        file,
        json!({"content_type": "application/pdf", "encoding": "base64", "content": BASE64_STANDARD.encode(pdf)})
    );
    dev.tool.script(|seen| Some([pdf, seen.token().as_bytes()].concat().into_response()));
    assert!(
        dev.start("payments.read", "", &json!({}))
            .fails_its_call("reply_withheld")
            .contains("credential")
    );

    let gzipped = BASE64_STANDARD.decode(GZIPPED).unwrap();
    assert_eq!(
        read(&dev, ("content-encoding", "gzip"), &gzipped, "").succeeds()["output"],
        json!({"ok": true})
    );
    let members = BASE64_STANDARD.decode(TWO_MEMBERS).unwrap();
    assert_eq!(
        read(&dev, ("content-encoding", "GZIP"), &members, "").succeeds()["output"],
        "one two"
    );
    read(&dev, ("content-encoding", "gzip"), &members[..members.len() - 9], "")
        .fails_its_call("reply_withheld");
    assert!(
        read(&dev, ("content-encoding", "br"), b"anything", "")
            .fails_its_call("reply_withheld")
            .contains("Content-Encoding")
    );
}

#[test]
fn no_decimal_loses_digits() {
    let dev = reader();
    let reply = br#"{"rows": [{"rate": 12345678901234567.890123, "hidden": 1}]}"#;
    let run =
        read(&dev, ("content-type", "application/json"), reply, "--fields payments.read=rows.rate");
    assert_eq!(run.succeeds()["output"], r#"{"rows":[{"rate":12345678901234567.890123}]}"#);
    let asked = dev.surety_with(
        "run payments.read --purpose duplicate-charge --input",
        &[r#"{"note": "1.00000000000000000001", "rate": 0.10000000000000000001}"#],
    );
    assert!(
        asked.is_refused(2, "invalid_request").contains("0.10000000000000000001 would lose digits")
    );
}

#[test]
fn a_short_cookie_is_not_cut_out_of_the_sites_own_data() {
    let (folder, site) = (Folder::new(), Tool::start());
    folder.service("portal", &site.url, "{ kind = 'session' }");
    folder.action("portal.me", "http = { method = 'GET', path = '/' }\neffect = 'read'");
    let dev = Dev::with(folder, "");
    dev.set_secret(
        "portal --capability portal.me",
        "uid=12345678; zone=Europe/Oslo; id=0123456789abcdef; sid=abc123secret",
    )
    .succeeds();
    site.script(|seen| {
        let reply = json!({"id": 12_345_678, "zone": "Europe/Oslo", "session": "0123456789abcdef", "short": "abc123secret", "sent": seen.header("cookie")});
        Some(axum::Json(reply).into_response())
    });
    let output = dev.start("portal.me", "", &json!({})).succeeds()["output"].take();
    assert_eq!(
        (&output["id"], text(&output["zone"]), text(&output["session"])),
        (&json!(12_345_678), "Europe/Oslo", "[credential removed]")
    );
    assert_eq!(output["short"], "[credential removed]");
    assert!(!text(&output["sent"]).contains("12345678"));
}
