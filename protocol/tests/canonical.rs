//! RFC 8785, against its own vectors.
#![expect(clippy::unwrap_used, clippy::indexing_slicing, reason = "a test fails by panicking")]

#[path = "../../tests/harness/provided.rs"]
mod provided;
#[path = "../../tests/harness/vectors.rs"]
#[expect(dead_code, reason = "these cases have no expected values")]
mod vectors;

use surety_protocol::canonical;
use vectors::cases;

#[test]
fn canonical_json() {
    for case in cases("jcs") {
        let canonical = canonical::to_string(&case.json("input.json")).unwrap();
        assert_eq!(canonical.as_bytes(), case.read("output.json"), "{:?}", case.folder);
    }
}

#[test]
fn changed_members_give_what_their_text_would() {
    let written = r#"{"kept": [1.0, {"b": "\n", "a": 2}], "changed": 1, "removed": null}"#;
    let mut members = canonical::members::Members::parse(written).unwrap();
    members.set("changed", &[2]).unwrap();
    members.set("added", &"x").unwrap();
    members.remove("removed");
    let edited = canonical::StrictJson::verbatim(written.to_owned())
        .unwrap()
        .with_members(&members)
        .unwrap();
    assert_eq!(edited.text(), r#"{"kept":[1.0, {"b": "\n", "a": 2}],"changed":[2],"added":"x"}"#);
    assert_eq!(edited, canonical::StrictJson::verbatim(edited.text().to_owned()).unwrap());
}
